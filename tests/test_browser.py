"""The report and the flame graph in Chromium: what a reader does, and what is then on screen."""

import base64
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.core.attribution import CallSite, Work
from exitcost.profile_views import flamegraph
from exitcost.report_page.report import write_report
from exitcost.results.shared_manifests import SharedManifests, keep_shared_manifests
from helpers import ROOT, write
from records import save, served
from test_flamegraph import LOAD, MAIN, RUN, SHA, SHOWN, WORK, store_profile

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
pytestmark = pytest.mark.needs("chromium")

MANIFESTS = SharedManifests(
    'sgx.enclave_size = "256M"\n', f'sgx.enclave_size = "32M"\nx = "</div>\u00e9{"long" * 80}"\n'
)
CUT_OFF = """() => [...document.querySelectorAll("main *")].filter((each) => {
    if (!each.checkVisibility() || each.matches(".graph button")) return false;
    const box = each.getBoundingClientRect();
    const outside = box.left < -0.5 || box.right > document.documentElement.clientWidth + 0.5;
    return outside || (each.clientWidth && each.scrollWidth > each.clientWidth + 1);
}).map((each) => each.outerHTML.slice(0, 120))"""
CONTRASTS = r"""() => {
    const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
    const light = (colour) => channels(colour).slice(0, 3)
        .map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
    const behind = (each) => {
        const colour = getComputedStyle(each).backgroundColor;
        return channels(colour)[3] === 0 ? behind(each.parentElement) : colour;
    };
    return [...document.querySelectorAll("main *")]
        .filter((each) => each.checkVisibility() && each.textContent && !each.children.length)
        .map((each) => light(getComputedStyle(each).color) / light(behind(each)))
        .map((ratio) => Math.max(ratio, 1 / ratio));
}"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a file. No page may raise an error, or ask for anything but itself."""
    context, problems = browser.new_context(offline=True), []

    def opened(path, width=992, **media):
        page, address = context.new_page(), Path(path).resolve().as_uri()
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith((address, "data:")) or problems.append(r.url))
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(**media)
        page.goto(address)
        return page

    yield opened
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A stored tuning, a service with a long name, and two profiles."""
    results = tmp_path_factory.mktemp("results")
    tune = shutil.copytree(ROOT / "tests" / "format-2" / "tune", results / "tune")
    baseline = json.loads((tune / "tuning.json").read_text())["baseline"]
    keep_shared_manifests(tune, baseline, MANIFESTS)
    same = {"app": "a_service_" * 9, "series": "service"}
    save(results / "service", served("native", 50_000, **same), served("sgx", 21_000, **same))
    write(results / "service" / "targets.txt", "# exitcost targets, one to a line\np99<=1ms\n")
    for name in ("first", "second"):
        store_profile(results / "profiles" / name, "/a/long/path" * 20)
    return write_report([results], None)


@pytest.fixture(params=["own page", "report"])
def graph(request, visit):
    """The flame graph, on its own page and as the second one in a report."""
    if request.param == "report":
        return visit(request.getfixturevalue("report")).locator(".flame").last
    return visit(flamegraph.write(RUN, Path())).locator(".flame")


def widths(graph):
    """Return the percentage of the graph's width that each box takes on screen."""
    script = """(graph) => [...graph.querySelectorAll("button")].map(
        (box) => [box.title, Math.round(100 * box.offsetWidth / graph.offsetWidth)])"""
    return dict(graph.locator(".graph").evaluate(script))


def box(graph, name):
    return graph.get_by_title(name, exact=True)


def focused(page):
    return page.evaluate("document.activeElement.title || document.activeElement.name")


def test_the_mouse_zooms_resets_and_switches(graph):
    first = widths(graph)
    assert (first["work"], first[f"read {SHOWN}"], first["app <i>"]) == (60, 30, 100)
    box(graph, "work").hover()
    assert graph.locator(".detail").inner_text() == "600 ms, 60.0%: work"
    box(graph, "load").click()
    assert (widths(graph)["load"], widths(graph)["[hashing]"]) == (100, 83)
    assert "work" not in widths(graph)
    graph.get_by_role("button", name="Reset zoom").click()
    assert widths(graph) == first
    box(graph, "[hashing]").click()
    graph.get_by_label("Frames of libc").click()
    assert widths(graph)[SHA.name] == 100 and "[transitions]" not in widths(graph)
    graph.get_by_label("By exits").click()
    assert widths(graph)["[transitions]"] == 100 and "[start-up]" not in widths(graph)
    box(graph, "all").click()
    assert (widths(graph)["load"], widths(graph)["[start-up]"]) == (90, 10)


def test_the_keyboard_does_all_that_the_mouse_does(graph):
    page, first = graph.page, widths(graph)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return focused(page)

    graph.get_by_label("By time").focus()
    assert press("Tab", "Tab") == "search"
    page.keyboard.type("LOAD")
    assert graph.locator("output").inner_text() == "Matched 300 ms, 30.0% of all."
    assert graph.locator(".match").all_inner_texts() == ["load"]
    assert press("Tab", "Tab") == "all"
    assert press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight") == "load"
    assert press("Enter") == "load" and widths(graph)["load"] == 100
    assert press("Escape") == "load" and widths(graph) == first
    assert press("ArrowLeft", "Space") == "work" and widths(graph)["work"] == 100
    assert press("Shift+Tab", "Enter") == "unzoom" and widths(graph) == first
    assert press("/", "Shift+Tab", "Shift+Tab", "ArrowRight") == "measure"
    assert graph.locator("output").inner_text() == "Matched 900 exits, 90.0% of all."
    assert press("Tab", "Space") == "runtimes" and widths(graph)["read"] == 90
    assert press("Tab", "Escape") == "search" and graph.locator(".match").count() == 0
    assert press("Tab", "Tab") == "all"
    assert press("Tab") not in widths(graph)


def test_a_search_counts_each_stack_once_and_says_what_it_could_not_see(visit, monkeypatch):
    recursive = CallSite("app <i>", (MAIN, WORK, WORK, LOAD, WORK), Work.PROGRAM, time_s=1)
    run = replace(RUN, sites=[*RUN.sites, recursive])

    def total(page, text):
        page.get_by_label("Search").fill(text)
        return page.locator("output").inner_text()

    page = visit(flamegraph.write(run, Path()))
    assert total(page, "work") == "Matched 1.6 s, 80.0% of all."
    assert total(page, "(") == "No match."
    assert total(page, "sha256").endswith("250 ms, 12.5% is in frames that are hidden.")
    box(page, "[start-up]").click()
    assert total(page, "work") == "Matched 1.6 s, 80.0% of all."
    monkeypatch.setattr(flamegraph, "MAX_STACKS", 2)
    page = visit(flamegraph.write(run, Path()))
    assert total(page, "hashing").endswith("(400 ms, 20.0%) were not searched.")


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (992, "screen"), (680, "print")])
def test_nothing_is_cut_off(visit, report, width, media):
    """A sheet of A4 has 680 px between margins of 15 mm."""
    for path in (flamegraph.write(RUN, Path(), "long" * 30), report):
        page = visit(path, width, media=media)
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert widths(page.locator(".flame").first)["work"] == 60
    assert page.locator("td:not(.unknown)").filter(visible=False).count() == 0
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert page.locator("thead").last.is_visible() == (width > 360)


@pytest.mark.parametrize("width", [360, 992])
def test_the_first_screen_has_the_date_the_evidence_and_every_figure(visit, report, width):
    page = visit(report, width)
    figures = page.locator(".answer .figure").all_inner_texts()
    assert page.locator(".overview b").all_inner_texts() == figures and "2.38x" in figures
    dated = page.get_by_text(re.compile(r"Written on \d{4}-\d\d-\d\d, from runs of \d{4}"))
    for each in (
        dated,
        page.get_by_text("No SGX hardware was used.").first,
        page.locator("ul").first,
    ):
        playwright.expect(each).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(
    ("media", "scheme", "paper"),
    [("screen", "light", 255), ("screen", "dark", 20), ("print", "dark", 255)],
)
def test_all_text_is_legible_in_each_theme(visit, report, media, scheme, paper):
    page = visit(report, media=media, color_scheme=scheme)
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert colour == f"rgb({paper}, {paper}, {paper})"
    assert min(page.evaluate(CONTRASTS)) >= 4.5
    shot = base64.b64encode(page.locator("img").first.screenshot()).decode()
    corner = """async (shot) => {
        const image = Object.assign(new Image(), {src: `data:image/png;base64,${shot}`});
        await image.decode();
        const canvas = new OffscreenCanvas(4, 4).getContext("2d");
        canvas.drawImage(image, 0, 0);
        return canvas.getImageData(3, 3, 1, 1).data[0];
    }"""
    assert page.evaluate(corner, shot) == pytest.approx(paper, abs=3)


def test_the_keyboard_reaches_the_difference_and_downloads_the_manifest(visit, report):
    page = visit(report)
    page.keyboard.press("Tab")
    assert page.locator(".overview a:focus").count() == 1
    page.get_by_role("link", name="See what changed").press("Enter")
    playwright.expect(page.locator("del")).to_be_in_viewport()
    assert page.locator("del").inner_text() == '-sgx.enclave_size = "256M"'
    page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename == "tuned.manifest.template"
    assert download.value.path().read_text() == MANIFESTS.tuned
