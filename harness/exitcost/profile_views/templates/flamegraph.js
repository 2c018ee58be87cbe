"use strict";
// Each stack is its weight, then the numbers of its boxes from the outermost in.
const { boxes, stacks } = JSON.parse(document.getElementById("data").textContent);
const [form, graph, detail, matched] = ["choices", "graph", "detail", "matched"].map((id) =>
  document.getElementById(id),
);
const { measure, plumbing, search } = form.elements;
const ROW = 20;
const isPlumbing = (box) => ["runtime", "gramine"].includes(boxes[box][1]);
let root;
let zoomed = []; // the boxes from the root to the one that fills the width

function grow() {
  root = { path: [], name: "all", kind: "process", weight: 0, children: new Map() };
  for (const [weight, ...stack] of stacks[measure.value]) {
    let node = root;
    root.weight += weight;
    for (const box of stack.filter((box) => plumbing.checked || !isPlumbing(box))) {
      if (!node.children.has(box)) {
        const [name, kind] = boxes[box];
        node.children.set(box, { path: [...node.path, box], name, kind, weight: 0, children: new Map() });
      }
      node = node.children.get(box);
      node.weight += weight;
    }
  }
}

function amount(weight) {
  const share = `${((100 * weight) / root.weight).toFixed(1)}%`;
  if (measure.value === "exits") return `${weight.toLocaleString("en")} exits, ${share}`;
  const [size, unit] = weight >= 1e6 ? [1e6, "s"] : [1e3, "ms"];
  return `${Number((weight / size).toPrecision(3))} ${unit}, ${share}`;
}

function describe(node) {
  detail.textContent = `${amount(node.weight)}: ${node.name}`;
}

function draw() {
  const wanted = search.value.toLowerCase();
  const hits = boxes.map(([name]) => wanted !== "" && name.toLowerCase().includes(wanted));
  const chain = [root];
  for (const box of zoomed) {
    if (!chain.at(-1).children.has(box)) break;
    chain.push(chain.at(-1).children.get(box));
  }
  const top = chain.pop();
  const pixels = graph.clientWidth || 1000;
  const drawn = document.createDocumentFragment();
  let rows = 0;

  function place(node, start, share) {
    const button = drawn.appendChild(document.createElement("button"));
    button.className = node.kind;
    button.classList.toggle("above", chain.includes(node));
    button.classList.toggle("match", hits[node.path.at(-1)] === true);
    const label = node.kind === "call" ? node.name.replace(/ \/.*\//, " ") : node.name;
    button.textContent = share * pixels > 24 ? label : "";
    button.title = node.name;
    button.style.cssText = `left:${100 * start}%;width:${100 * share}%;top:${ROW * node.path.length}px`;
    button.onmouseenter = button.onfocus = () => describe(node);
    button.onclick = () => zoom(node.path);
    rows = Math.max(rows, node.path.length + 1);
  }

  function descend(node, start) {
    place(node, start, node.weight / top.weight);
    for (const child of [...node.children.values()].sort((a, b) => b.weight - a.weight)) {
      if ((child.weight / top.weight) * pixels >= 1) descend(child, start);
      start += child.weight / top.weight;
    }
  }

  for (const node of chain) place(node, 0, 1);
  descend(top, 0);
  graph.replaceChildren(drawn);
  graph.style.height = `${ROW * rows}px`;
  describe(top);
  const found = stacks[measure.value].filter(([, ...stack]) => stack.some((box) => hits[box]));
  const hidden = !plumbing.checked && hits.some((hit, box) => hit && isPlumbing(box));
  matched.textContent = wanted && `${amount(found.reduce((sum, [weight]) => sum + weight, 0))} of all`;
  if (hidden) matched.textContent += ", with hidden frames";
}

function zoom(path) {
  zoomed = path;
  draw();
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = (event) => {
  if (event.target !== search) grow();
  draw();
};
window.onkeydown = (event) => event.key === "Escape" && zoom([]);
window.onresize = draw;
grow();
draw();
