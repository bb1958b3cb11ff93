"""The pages as headless Chromium shows them."""

import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.mark.parametrize("kind", ["dataset", "run", "table"])
def test_pages_open_offline_fit_the_window_and_keep_names_as_text(
    page, kind, dataset_html, run_folder, table_folder, awkward_names
):
    files = {"run": run_folder / "report.html", "table": table_folder / "table.html"}
    address, requests, messages = files.get(kind, dataset_html).as_uri(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address] and not messages
    assert page.locator("script").count() == 0
    assert set(awkward_names) <= set(page.locator("tbody th").all_inner_texts())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (1400, 340):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_gallerys_layers_switch_on_and_off(page, dataset_html):
    def on_top(position=0):
        stack = page.locator(".stack").nth(position)
        stack.scroll_into_view_if_needed()
        box = stack.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.8
        return page.evaluate(f"document.elementFromPoint({x}, {y}).alt")

    page.goto(dataset_html.as_uri())
    assert on_top() == "original labels"
    for switch, shown in [
        ("Labels", "original photo"),
        ("Pasted objects", "pasted photo"),
        ("nearest", "pasted nearest"),
        ("farthest", "pasted farthest"),
        ("Pasted objects", "original farthest"),
        ("off", "original photo"),
    ]:
        page.get_by_label(switch, exact=True).click()
        assert on_top() == shown
    page.get_by_label("Pasted objects").click()
    assert on_top(-1) == "original photo"  # a val frame


@pytest.mark.parametrize("width", [1200, 360])
def test_intervals_are_drawn_to_scale_about_zero(page, table_folder, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((table_folder / "table.html").as_uri())
    ends = "lines => lines.map(line => [line.x1.baseVal.value, line.x2.baseVal.value])"
    zero = page.locator(".zero").evaluate_all(ends)[0][0]
    intervals = page.locator(".interval").evaluate_all(ends)
    unit = intervals[0][0] - zero
    found = [(end - zero) / unit for interval in intervals for end in interval]
    assert unit > 20 and found == pytest.approx([1, 3, -1, 2, -4, -2], abs=0.01)
