"use strict";
// Makes each <section class="flame"> of the page interactive. The report can hold several.

// A search and the zoom work on this tree. Each stack is a weight, then its boxes' numbers.
function growTree(boxes, stacks, isHidden) {
  const newNode = (parent, box, [name, kind]) => {
    const path = parent ? [...parent.path, box] : [];
    return { parent, box, path, name, kind, weight: 0, children: new Map() };
  };
  const root = newNode(null, null, ["all", "process"]);
  for (const [weight, ...stack] of stacks) {
    let node = root;
    root.weight += weight;
    for (const box of stack.filter((box) => !isHidden(box))) {
      if (!node.children.has(box)) node.children.set(box, newNode(node, box, boxes[box]));
      node = node.children.get(box);
      node.weight += weight;
    }
  }
  return root;
}

function showFlameGraph(section) {
  const { boxes, stacks } = JSON.parse(section.querySelector("script").textContent);
  const [form, graph, detail] = ["form", ".graph", ".detail"].map((s) => section.querySelector(s));
  const { measure, runtimes, search, matched, unzoom } = form.elements;
  const isHidden = (box) => !runtimes.checked && ["runtime", "gramine"].includes(boxes[box][1]);
  let root;
  let top; // This node fills the width.
  let rows; // These are the nodes on screen, by depth and then from the left.

  function amount(weight) {
    const share = `${((100 * weight) / root.weight).toFixed(1)}%`;
    if (measure.value === "exits") return `${weight.toLocaleString("en")} exits, ${share}`;
    const [size, unit] = weight >= 1e6 ? [1e6, "s"] : [1e3, "ms"];
    return `${Number((weight / size).toPrecision(3))} ${unit}, ${share}`;
  }

  function describe(node) {
    detail.textContent = `${amount(node.weight)}: ${node.name}`;
  }

  // A stack counts once, however many of its boxes match, and whether or not they are on screen.
  function searchTotal(hits) {
    const total = (has) => stacks[measure.value].reduce((sum, [weight, ...stack]) => sum + (has(stack) ? weight : 0), 0);
    const matches = (stack) => stack.some((box) => hits[box]);
    const found = total(matches);
    const hidden = total((stack) => matches(stack) && !matches(stack.filter((box) => !isHidden(box))));
    const merged = total((stack) => !matches(stack) && boxes[stack.at(-1)][1] === "merged");
    let text = found ? `Matched ${amount(found)} of all.` : "No match.";
    if (hidden) text += ` Of that, ${amount(hidden)} is in frames that are hidden.`;
    if (merged) text += ` The smaller stacks (${amount(merged)}) were not searched.`;
    return text;
  }

  // Only one box is a stop for Tab, so that Tab leaves the graph and the arrows move within it.
  function makeTabStop(node) {
    for (const each of rows.flat()) each.button.tabIndex = each === node ? 0 : -1;
  }

  function onArrow(event, node) {
    const row = rows[node.path.length];
    const neighbours = {
      ArrowUp: node.parent,
      ArrowDown: rows[node.path.length + 1]?.find((each) => each.parent === node),
      ArrowLeft: row[row.indexOf(node) - 1],
      ArrowRight: row[row.indexOf(node) + 1],
    };
    if (event.key in neighbours && !event.altKey) {
      event.preventDefault();
      neighbours[event.key]?.button.focus();
    }
  }

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const hits = boxes.map(([name]) => wanted !== "" && name.toLowerCase().includes(wanted));
    const pixels = graph.clientWidth || 1000;
    const hadFocus = rows?.flat().find((node) => node.button === document.activeElement);
    rows = [];

    function place(node, start, share) {
      const button = (node.button = document.createElement("button"));
      button.className = node.kind;
      button.classList.toggle("above", node.path.length < top.path.length);
      button.classList.toggle("match", hits[node.box] === true);
      const label = node.kind === "call" ? node.name.replace(/ \/.*\//, " ") : node.name;
      button.textContent = share * pixels > 24 ? label : "";
      button.title = node.name;
      button.ariaLabel = `${node.name}: ${amount(node.weight)}`;
      button.style.cssText = `left:${100 * start}%;width:${100 * share}%`;
      button.onmousemove = () => describe(node);
      button.onfocus = () => {
        makeTabStop(node);
        describe(node);
      };
      button.onclick = () => zoom(node);
      button.onkeydown = (event) => onArrow(event, node);
      (rows[node.path.length] ??= []).push(node);
    }

    function descend(node, start) {
      place(node, start, node.weight / top.weight);
      for (const child of [...node.children.values()].sort((a, b) => b.weight - a.weight)) {
        if ((child.weight / top.weight) * pixels >= 1) descend(child, start);
        start += child.weight / top.weight;
      }
    }

    for (let node = top.parent; node; node = node.parent) place(node, 0, 1);
    descend(top, 0);
    graph.replaceChildren();
    for (const row of rows) {
      graph.appendChild(document.createElement("div")).append(...row.map((node) => node.button));
    }
    makeTabStop(top);
    describe(top);
    if (hadFocus) (rows.flat().includes(hadFocus) ? hadFocus : top).button.focus({ preventScroll: true });
    matched.textContent = wanted && searchTotal(hits);
    unzoom.ariaDisabled = top === root;
  }

  function zoom(node) {
    top = node;
    draw();
  }

  // Frames that appear may come between two boxes of the path, so look through them.
  function childOf(node, box) {
    if (node.children.has(box)) return node.children.get(box);
    const between = [...node.children.values()].filter((each) => ["runtime", "gramine"].includes(each.kind));
    return between.map((each) => childOf(each, box)).find(Boolean);
  }

  // After a switch, the zoom stays on the same box, or on its nearest caller that is left.
  function regrow() {
    let node = (root = growTree(boxes, stacks[measure.value], isHidden));
    for (const box of top?.path.filter((box) => !isHidden(box)) ?? []) {
      const child = childOf(node, box);
      if (!child) break;
      node = child;
    }
    zoom(node);
  }

  form.onsubmit = (event) => event.preventDefault();
  form.oninput = (event) => (event.target === search ? draw() : regrow());
  unzoom.onclick = () => zoom(root);
  section.onkeydown = (event) => {
    if (event.target === search) return; // There, Escape clears the text as in any search box.
    if (event.key === "Escape") zoom(root);
    if (event.key === "/") {
      event.preventDefault();
      search.focus();
    }
  };
  window.addEventListener("resize", draw);
  regrow();
}

document.querySelectorAll(".flame").forEach(showFlameGraph);
