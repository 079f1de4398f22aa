"""The report of `forevec cluster`, in Chromium."""

import csv
import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"
INSTRUCTIONS = ["What went wrong?", "How <b>bad</b> is it?"]
MARKUP = "</script><!--<script><img src=x onerror=document.title='run'> {b|c} $& \u2028 parcel"


@pytest.fixture(scope="module")
def report(forevec, tiny_model, tmp_path_factory):
    """The report path, and each row's text and cluster names."""
    directory = tmp_path_factory.mktemp("report")
    with TICKETS.open(newline="") as file:
        texts = [MARKUP, *(row["text"] for row in csv.DictReader(file))]
    rows = [
        {"text": text, "agent": "<i>Agent</i>", "email": "kept-private"} for text in [*texts, ""]
    ]
    source, path = directory / "<u>.json", directory / "report.html"
    source.write_text(json.dumps(rows))
    options = ["-m", tiny_model, "-k", 3, "--show=agent", "--json", "-o", path]
    process = forevec("cluster", source, *options, *(f"--instruction={q}" for q in INSTRUCTIONS))
    names = [row["name"] for row in json.loads(process.stdout)]
    return path, list(zip(texts, names[::2], names[1::2], strict=False))


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def test_report_has_only_requested_columns_and_escapes_html(open_page, report):
    path, _ = report
    assert "kept-private" not in path.read_text()
    assert "Apache License" in path.read_text()
    page = open_page(path)
    first = page.locator("#texts li").first
    assert first.locator(".text").text_content() == MARKUP
    expect(first).to_contain_text("agent: <i>Agent</i>")
    expect(page.locator("#questions button")).to_have_text(INSTRUCTIONS)
    expect(page.locator("#summary")).to_contain_text("1 empty row")
    assert page.title() == "<u>.json"
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_groups_cross_table_and_search_filter_the_texts(open_page, report):
    path, rows = report
    page = open_page(path)
    text_list = page.locator("#texts .text")
    row_names = page.locator("#groups b").all_text_contents()
    column_names = page.locator("#cross thead th").all_text_contents()
    pairs = Counter((first, second) for _, first, second in rows)
    counts = [str(pairs[first, second] or "·") for first in row_names for second in column_names]
    expect(page.locator("#cross button")).to_have_text(counts)

    page.locator("#groups .group").last.click()
    expect(text_list).to_have_text([text for text, name, _ in rows if name == row_names[-1]])
    page.get_by_role("button", name=INSTRUCTIONS[1]).click()
    expect(page.locator("#groups b")).to_have_text(column_names)
    page.locator("#filters button").click()
    page.locator("#more").click()
    expect(text_list).to_have_count(len(rows))

    page.get_by_label("Search").fill("$& PARCEL")
    expect(page.locator("#texts mark")).to_have_text(["$&", "parcel"])
    page.get_by_label("Search").fill("")
    page.locator("#cross button:enabled").first.click()
    count = page.locator("#cross button[aria-pressed=true]").text_content()
    expect(page.get_by_role("status")).to_have_text(f"{count} of 41 texts")


def get_dot_pixels(page):
    """Returns each row's position in the viewport."""
    box = page.locator("#map").bounding_box()
    pixels = page.evaluate(
        """allRows.map((row) => map.chart.convertToPixel(
            "grid", state.view.map.slice(2 * row, 2 * row + 2)))"""
    )
    return [(box["x"] + x, box["y"] + y) for x, y in pixels]


def select_half(page, rows, side):
    """Draws a lasso around the plot's left or right half, and returns the texts in it."""
    box = page.locator("#map").bounding_box()
    middle = round(box["x"] + box["width"] / 2)
    edge = box["x"] + (3 if side == "left" else box["width"] - 3)
    top, bottom = box["y"] + 3, box["y"] + box["height"] - 3
    page.get_by_role("button", name="Select area").click()
    page.mouse.move(edge, top)
    page.mouse.down()
    for x, y in [(middle, top), (middle, bottom), (edge, bottom)]:
        page.mouse.move(x, y, steps=3)
    page.mouse.up()
    expect(page.get_by_role("button", name="Select area")).to_have_attribute(
        "aria-pressed", "false"
    )
    dots = zip(rows, get_dot_pixels(page), strict=True)
    return [text for (text, *_), (x, _) in dots if (x < middle) == (side == "left")]


def assert_texts_listed(page, texts):
    expect(page.get_by_role("status")).to_have_text(f"{len(texts)} of 41 texts")
    expect(page.locator("#texts .text")).to_have_text(texts[:25])


def press_tab_until_focused(page, selector):
    for _ in range(60):
        if page.locator(f"{selector}:focus").count():
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {selector}")


def test_map_handles_hover_lasso_and_zoom(open_page, report):
    path, rows = report
    page = open_page(path)
    page.mouse.move(*get_dot_pixels(page)[0])
    expect(page.get_by_role("tooltip")).to_contain_text(MARKUP)
    assert_texts_listed(page, select_half(page, rows, "left"))

    page.get_by_label("Zoom in").click()
    page.get_by_label("Zoom out").click()
    expect(page.get_by_label("Zoom out")).to_be_disabled()


def test_area_selection_uses_all_rows_and_replaces_the_last(open_page, report):
    path, rows = report
    page = open_page(path)
    page.get_by_label("Search").fill("onerror")
    assert_texts_listed(page, [MARKUP])
    left = select_half(page, rows, "left")
    page.get_by_label("Search").fill("")
    assert_texts_listed(page, left)
    assert_texts_listed(page, select_half(page, rows, "right"))


def test_point_selection_replaces_the_last_and_any_filter_that_hides_it(open_page, report):
    path, rows = report
    page = open_page(path)
    pixels = get_dot_pixels(page)
    farthest_row = max(range(len(rows)), key=lambda row: math.dist(pixels[0], pixels[row]))
    page.get_by_label("Search").fill("onerror")
    assert_texts_listed(page, [MARKUP])
    for row in [0, farthest_row, 0]:
        page.mouse.click(*pixels[row])
        assert_texts_listed(page, [rows[row][0]])


def test_tap_on_mobile_selects_point(browser, report):
    path, rows = report
    page = browser.new_page(viewport={"width": 375, "height": 720}, has_touch=True, is_mobile=True)
    page.goto(path.as_uri())
    page.touchscreen.tap(*get_dot_pixels(page)[0])
    assert_texts_listed(page, [rows[0][0]])
    expect(page.locator("#texts .text")).to_be_in_viewport()
    page.close()


def test_url_restores_the_state_after_back_and_in_a_new_page(open_page, report):
    path, rows = report
    page = open_page(path)
    page.get_by_role("button", name=INSTRUCTIONS[1]).click()
    left = select_half(page, rows, "left")
    [(name, _)] = Counter(name for text, _, name in rows if text in left).most_common(1)
    page.locator("#groups b").get_by_text(name, exact=True).click()
    before_search = page.locator("main").inner_text()
    page.get_by_label("Search").press_sequentially("the w")
    expect(page.locator("#texts mark").first).to_be_attached()
    page.get_by_label("Zoom in").click()
    expect(page).to_have_url(re.compile("search=the\\+w.*zoom="))
    expected = page.locator("main").inner_text(), get_dot_pixels(page)

    page.goto("about:blank")
    page.go_back()
    copy = page.context.new_page()
    copy.goto(page.url)
    for restored_page in [page, copy]:
        expect(restored_page.get_by_label("Search")).to_have_value("the w")
        assert (
            restored_page.locator("main").inner_text(),
            get_dot_pixels(restored_page),
        ) == expected

    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")
    assert page.locator("main").inner_text() == before_search


def test_url_with_invalid_parameters_shows_all_rows(open_page, report):
    page = open_page(report[0])
    page.locator("#groups button").first.click()
    page.evaluate("location.hash = 'question=9&against=0&group=0_99&row=41&area=0_1_x&zoom=9_1_%'")
    expect(page.get_by_role("status")).to_have_text("41 texts")


@pytest.mark.parametrize("size", [(1440, 900), (1280, 720), (820, 1100), (360, 700)], ids=str)
def test_selected_texts_are_in_viewport(open_page, report, size):
    page = open_page(report[0])
    page.set_viewport_size({"width": size[0], "height": size[1]})
    for control in [
        page.locator("#groups button").last,
        page.locator("#cross button:enabled").last,
    ]:
        control.click()
        expect(page.locator("#texts .text").first).to_be_in_viewport(ratio=0.9)
        expect(page.locator("#filters button").first).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_keyboard_selects_an_area_and_a_point(open_page, report):
    path, rows = report
    page = open_page(path)
    press_tab_until_focused(page, "#lasso")
    for key in ["Enter", *["Shift+ArrowUp"] * 12, *["Shift+ArrowRight"] * 3, *["ArrowLeft"] * 9]:
        page.keyboard.press(key)
    box = page.locator("#box").bounding_box(timeout=2000)
    dots = zip(rows, get_dot_pixels(page), strict=True)
    selected_texts = [text for (text, *_), (x, _) in dots if 0 < x - box["x"] < box["width"]]
    assert 0 < len(selected_texts) < len(rows)
    page.keyboard.press("Enter")
    assert_texts_listed(page, selected_texts)

    visited_texts = []
    for key in ["ArrowRight", "ArrowRight", "ArrowUp"]:
        page.keyboard.press(key)
        visited_texts.append(page.locator("#tip .text").text_content())
    assert len(set(visited_texts)) > 1
    page.keyboard.press("Enter")
    assert_texts_listed(page, visited_texts[-1:])


@pytest.mark.parametrize("control", ["#filters button", "#more", "#zoom-out"])
def test_focus_stays_in_page_when_focused_control_is_removed(open_page, report, control):
    page = open_page(report[0])
    page.get_by_label("Zoom in").click()
    if control == "#filters button":
        page.locator("#groups button").first.click()
    page.locator(control).press("Enter")
    expect(page.locator("main :focus:not(:disabled)")).to_be_visible()


def test_search_ignores_accents_case_and_quote_style(forevec, tiny_model, open_page, tmp_path):
    matches = {
        "can't": "can’t",
        "won’t": "won't",
        "cafe": "café",
        "crème": "CRE\u0300ME",
        "strasse": "Straße",
        "lodz": "Łódź",
        "e102": "Ｅ１０２",
        "filter": "ﬁlter",
        "οδος": "ΟΔΌΣ",
        "وصل": "وَصَلَ",
        "किताब": "किताब",
    }
    lines = "".join(f"🙂 ﬃ {text} !\n" for text in [*matches.values(), "कातिब"])
    forevec("cluster", "-", "-m", tiny_model, "-k", 2, "-o", tmp_path / "page.html", stdin=lines)
    page = open_page(tmp_path / "page.html")
    for query, text in matches.items():
        page.get_by_label("Search").fill(query)
        expect(page.locator("#texts mark")).to_have_text([text])
        expect(page.locator("#texts .text")).to_have_text([f"🙂 ﬃ {text} !"])


def test_equal_texts_make_one_group(forevec, tiny_model, open_page, tmp_path):
    forevec("cluster", "-", "-m", tiny_model, "-o", tmp_path / "one.html", stdin="the same\n" * 9)
    page = open_page(tmp_path / "one.html")
    expect(page.locator("#groups .size")).to_have_text(["9 · 100%"])
    expect(page.locator("#cross-card")).to_be_hidden()


def test_many_rows_are_drawn(forevec, tiny_model, open_page, tmp_path):
    texts = "".join(f"text {row % 20}\n" for row in range(6000))
    forevec("cluster", "-", "-m", tiny_model, "-k", 2, "-o", tmp_path / "many.html", stdin=texts)
    page = open_page(tmp_path / "many.html")
    before = page.locator("#map").screenshot()
    page.locator("#groups button").last.click()
    assert page.locator("#map").screenshot() != before
