"""The page at /, in Chromium."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

from serving import serve
from tiny import write_embedder

API_KEY = "k3y-of-the-test"
TEXTS = ["The parcel never came.", "<img src=x onerror=document.title='run'>", "It's cold."]
INSTRUCTION = "What went wrong?"


@pytest.fixture(scope="module")
def start_server(executable_path, environment, tiny_model):
    def start(*options, model=tiny_model):
        return serve(
            executable_path, "-m", model, "--precision=int8", *options, environment=environment
        )

    return start


@pytest.fixture(scope="module")
def server(start_server):
    with start_server("-i", INSTRUCTION, "--alias=who=Who paid?") as running_server:
        yield running_server


@pytest.fixture
def page(browser):
    expect.set_options(timeout=30_000)
    with browser.new_context() as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def expect_scores(page, embed, tiny_model):
    def check(*options):
        vectors = embed(tiny_model, TEXTS, *options, precision="int8")
        scores = (vectors @ vectors.T)[~np.eye(3, dtype=bool)]
        expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
        labels = page.locator("td:not(.self)").all_text_contents()
        assert labels == [f"{score:.{len(labels[0].split('.')[1])}f}" for score in scores]
        return labels

    return check


def test_page_shows_similarities(start_server, page, expect_scores):
    with start_server(f"--api-key={API_KEY}") as server:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(server.url)

        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("API key").fill(API_KEY)
        expect(page.locator("tbody tr")).to_have_count(6)
        for cell in page.locator("td:not(.self)").all():
            expect(cell).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")

        page.get_by_label("Texts").fill("\n\n".join(TEXTS))
        page.get_by_label("Instruction", exact=True).fill(INSTRUCTION)
        instructed_labels = expect_scores("-i", INSTRUCTION)
        expect(page.get_by_role("rowheader").nth(1)).to_contain_text(TEXTS[1])
        page.get_by_role("button", name="None").click()
        assert expect_scores() != instructed_labels

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.get_by_label("Instruction", exact=True).fill("Why? " * 1000)
        expect(page.get_by_role("alert")).to_contain_text("shorten it")
        expect(page.get_by_role("table")).to_be_hidden()
        expect(page.get_by_role("button", name="Retry")).to_be_hidden()

        assert page.title() == "forevec"
        assert all(url.startswith(server.url) for url in urls)


def test_none_button_removes_server_instruction(server, page, expect_scores):
    page.goto(server.url)
    page.get_by_label("Texts").fill("\n".join(TEXTS))
    page.get_by_role("button", name="None").click()
    expect_scores()
    expect(page.locator("#applied")).to_have_text("No instruction")


def test_page_shows_instruction_of_server_and_alias(server, page):
    page.goto(server.url)
    expect(page.get_by_label("Instruction", exact=True)).to_have_value(INSTRUCTION)
    expect(page.locator("#applied")).to_have_text(f"Instruction: {INSTRUCTION}")
    page.get_by_label("Model").select_option("who")
    expect(page.locator("#applied")).to_have_text("Instruction: Who paid?")


def test_page_shows_instruction_of_saved_embedder(start_server, page, tiny_model, tmp_path):
    read_out = {"site": "hidden", "layers": [2], "positions": "last"}
    write_embedder(tmp_path, tiny_model, {"read_out": read_out, "instruction": "Who?"}, {})
    with start_server(model=tmp_path) as server:
        page.goto(server.url)
        page.get_by_role("button", name="None").click()
        expect(page.locator("#applied")).to_have_text("The embedder's own instruction: Who?")


def test_key_with_curly_quote_is_named_as_the_cause(start_server, page):
    with start_server(f"--api-key={API_KEY}") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill(f"\u201c{API_KEY}\u201d")
        expect(page.get_by_role("alert")).to_contain_text("U+201C")


def test_html_502_shows_status_and_retry_recovers(server, page):
    response = {"status": 502, "content_type": "text/html", "body": "<h1>Bad Gateway</h1>"}
    page.route("**/v1/embeddings", lambda route: route.fulfill(**response), times=1)
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_contain_text("HTTP 502")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("tbody tr")).to_have_count(6)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_close_cosines_get_enough_digits(server, page):
    cosines = np.array([[1, 0.7012, 0.7014], [0.7012, 1, 0.7031], [0.7014, 0.7031, 1]])
    data = [{"embedding": row} for row in np.linalg.cholesky(cosines).tolist()]
    response = {"data": data, "usage": {"total_tokens": 3}}
    page.goto(server.url)
    expect(page.locator("tbody tr")).to_have_count(6)
    page.route("**/v1/embeddings", lambda route: route.fulfill(json=response))
    page.get_by_label("Texts").fill("\n".join(TEXTS))
    labels = [f"{cosine:.4f}" for cosine in cosines[~np.eye(3, dtype=bool)]]
    expect(page.locator("td:not(.self)")).to_have_text(labels)


def test_page_of_allowed_origin_reads_reply_after_preflight(start_server, page, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    script = """async ([url, key]) => {
      const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
      const options = { method: "POST", headers, body: '{"inputs": "a"}' };
      const response = await fetch(url, options).catch(() => null);
      return response && [response.status, response.headers.get("X-Forevec-Truncated-Inputs")];
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        allowed_origin, other_origin = (
            f"http://{host}:{site.server_port}" for host in ["127.0.0.1", "localhost"]
        )
        with start_server(f"--api-key={API_KEY}", f"--allow-origin={allowed_origin}") as server:
            for origin, expected in [(allowed_origin, [200, "0"]), (other_origin, None)]:
                page.goto(origin)
                assert page.evaluate(script, [f"{server.url}/embed", API_KEY]) == expected
        site.shutdown()
