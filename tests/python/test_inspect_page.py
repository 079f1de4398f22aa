"""The page of `forevec inspect`, in Chromium."""

import json
import re

import numpy as np
import pytest

from tiny import write_embedder

MARKUP = "</script><!--<script><img src=x onerror=document.title='run'> $& 包裹"
PAIR_OPTIONS = ["--text", MARKUP, "--text", "The parcel never came.", "-i", "How <b>bad</b> is it?"]
PANELS = ["shares", "heads", "attention", "words", "cosines"]


@pytest.fixture
def inspect(forevec, open_page, tmp_path):
    """Runs `forevec inspect` and returns the page and the `embedders` of its JSON output."""

    def run(model, *options):
        path = tmp_path / "page.html"
        process = forevec("inspect", "-m", model, *options, "-o", path, "--json")
        return open_page(path), json.loads(process.stdout)["embedders"]

    return run


def get_visible_panels(page):
    return [name for name in PANELS if page.locator(f"#{name}").is_visible()]


def parse_number(text):
    return float(text.replace("−", "-").removesuffix("%"))


def get_tooltip_values(locator):
    """Returns the numeric value in each element's tooltip."""
    return [
        parse_number(tip.split()[-1])
        for tip in locator.evaluate_all("a => a.map(n => n.dataset.tip)")
    ]


def test_page_shows_trained_embedder_and_base_model(inspect, tiny_model, tmp_path):
    recipe = {"read_out": {"site": "hidden", "layers": [2], "positions": "daap"}, "look_ahead": 3}
    tensors = {"look_ahead": np.random.default_rng(0).normal(size=(3, 64))}
    directory = write_embedder(tmp_path / "<u>", tiny_model, recipe, tensors)
    page, embedders = inspect(directory, *PAIR_OPTIONS, "--gold=<i>lost</i>")

    assert get_visible_panels(page) == ["shares", "attention", "words", "cosines"]
    assert page.locator(".quote").first.text_content() == MARKUP
    assert page.locator(".strip").first.text_content().startswith(f"<s>{MARKUP}↵\nHow <b>bad</b>")
    assert page.locator("img, u, i, #texts b, .views b").count() == 0
    assert page.title().startswith("forevec inspect: </script>")

    cosines = [embedder["similarity"] for embedder in embedders]
    for selector, expected in [(".score strong", cosines), ("tfoot .number", cosines * 2)]:
        displayed_values = map(parse_number, page.locator(selector).all_text_contents())
        assert list(displayed_values) == pytest.approx(expected, abs=6e-4)

    for label, choice in [("From", "Look-ahead +2"), ("Layer", "1"), ("Head", "3")]:
        page.get_by_label(label, exact=True).select_option(label=choice)
    for strip, embedder, position in zip([2, 3], embedders, [2, 0], strict=True):
        weights = embedder["texts"][1]["prompts"][0]["positions"][position]["attention"][1][3]
        displayed_values = get_tooltip_values(
            page.locator("#attention .strip").nth(strip).locator("span")
        )
        assert displayed_values == pytest.approx(100 * np.array(weights), rel=0.05, abs=0.051)
    page.locator("#attention .cell").first.click()
    assert page.get_by_label("Layer", exact=True).input_value() == "0"

    matrix = embedders[0]["texts"][0]["prompts"][0]["cosines"]
    displayed_values = get_tooltip_values(page.locator(".matrix").first.locator("td"))
    assert displayed_values == pytest.approx(np.ravel(matrix), abs=6e-4)

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_selecting_head_shows_token_attributions(inspect, tiny_model):
    page, [embedder] = inspect(tiny_model, *PAIR_OPTIONS, "--layers=1-2")
    assert get_visible_panels(page) == ["shares", "heads", "attention", "words"]
    [prompt] = embedder["texts"][1]["prompts"]
    shares = np.array([layer["shares"] for layer in prompt["heads"]])
    is_text_token = [token["kind"] == "text" for token in prompt["tokens"]]
    view = page.locator("#heads .view").nth(1)

    totals = shares[..., is_text_token].sum(-1).T.ravel()
    assert get_tooltip_values(view.locator(".cell")) == pytest.approx(totals, abs=6e-5)
    page.get_by_role("button", name="The whole prompt").click()
    assert get_tooltip_values(view.locator(".cell")) == pytest.approx(
        shares.sum(-1).T.ravel(), abs=6e-5
    )

    view.locator(".cell").nth(5).click()
    assert view.locator("h4").text_content().startswith("Layer 2, head 2")
    assert get_tooltip_values(view.locator(".strip span")) == pytest.approx(shares[1, 2], abs=6e-5)
    view.locator(".strip span").first.hover()
    assert page.get_by_role("tooltip").text_content().startswith("<s>")


@pytest.mark.parametrize(
    ("method", "panels"), [("va", ["shares", "heads"]), ("mean", ["shares"]), ("echo", ["shares"])]
)
def test_mean_pooling_hides_anchor_panels(inspect, tiny_model, method, panels):
    page, _ = inspect(tiny_model, "--text", MARKUP, "--method", method)
    assert get_visible_panels(page) == panels
    assert page.locator("tfoot .number").text_content() == "1.000"


def test_prompt_selector_switches_prompt(inspect, tiny_model):
    page, _ = inspect(tiny_model, "--text=Lost.", "--method=meta-eol")
    assert page.locator("#shares .strip").count() == 8
    page.get_by_label("Prompt for the panels below").select_option(label="3 of 8")
    assert "Name the feeling" in page.locator("#attention .strip").text_content()


def test_readout_selector_switches_heads(inspect, tiny_model, tmp_path):
    read_outs = [
        {"site": "hidden", "layers": [2], "positions": "last"},
        {"site": "value", "layers": [0, 2], "positions": "all"},
        {"site": "aligned", "layers": [0, 1, 2], "positions": "last"},
    ]
    directory = write_embedder(tmp_path / "fused", tiny_model, {"read_out": read_outs}, {})
    page, _ = inspect(directory, "--text=Lost.")
    assert page.locator("#heads .cell").count() == 2 * 2
    page.get_by_label("Readout").select_option(label="3: aligned")
    assert page.locator("#heads .cell").count() == 3 * 4


def test_rankings_sum_the_tokens_of_each_word(inspect, tiny_model):
    text = "Unbelievable delivery can't arrive"
    page, [embedder] = inspect(tiny_model, "--text", text, "--method=va")
    [prompt] = embedder["texts"][0]["prompts"]
    tokens = [token for token in prompt["tokens"] if token["kind"] == "text"]
    assert len(tokens) > 3 * len(text.split())
    expected, prefix = dict.fromkeys(text.split(), 0), ""
    for token in tokens:
        prefix += token["text"]
        expected[text.split()[prefix.count(" ")]] += token["share"]

    chips = page.locator("#shares .chip")
    words, shares = (chips.locator(tag).all_text_contents() for tag in ["bdi", "span"])
    assert dict(zip(words, map(parse_number, shares), strict=True)) == pytest.approx(
        expected, abs=6e-5
    )
    assert set(page.locator("#heads .chip bdi").all_text_contents()) == set(expected)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("gist", r'Text: "The hotel in Rome.*"Great"\n\n'),
        ("Rate it.\nQ: good\nA: 5\nQ: {text}\n{instruction}", r"Q: good\nA: 5\n"),
        ("Rate it.\n\nQ: {text}\n{instruction}", ""),
        ("Q: {text}\n{instruction}\nQ: {text}", ""),
    ],
)
def test_few_shot_example_is_labelled(inspect, tiny_model, template, expected):
    page, [embedder] = inspect(tiny_model, "--text=Lost.", "-i", "Why?", "--template", template)
    [prompt] = embedder["texts"][0]["prompts"]
    example = "".join(token["text"] for token in prompt["tokens"] if token.get("example"))
    assert re.fullmatch(expected, example, re.DOTALL)
    expected_labels = (
        ["The template's few-shot example" + example.replace("\n", "↵\n")] if expected else []
    )
    for panel in ["shares", "heads", "attention"]:
        assert page.locator(f"#{panel} .strip samp").all_text_contents() == expected_labels
    assert page.locator("tfoot .number").text_content() == "1.000"
