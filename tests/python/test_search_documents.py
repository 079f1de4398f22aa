"""Passages of Markdown, HTML and text files. In the tiny model a byte is a token."""

import base64
import json
import random
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

IMAGE = base64.b64encode(random.Random(0).randbytes(3000)).decode()
MARKDOWN = f"""

Preface.



# Guide

## Install *it*

Unpack.

```sh
# not a heading

make
```

Linux
-----

![Diagram](data:image/png;base64,{IMAGE})
Use apt.

# Empty
"""
HTML = f"""<!doctype html>
<html><head><title>Guide | Site</title><style>h1 {{ color: red }}</style>
<script>document.write("<h1>hidden</h1>")</script></head>
<body><nav><a href="/">Home</a></nav>
<h1>Guide</h1>
<h2>Install <b>it</b><a href="#i">¶</a></h2>
<p>Un<i>pack</i> &amp; a line that is long enough for a vector register,
   then
   run.<img alt="Diagram" src="data:image/png;base64,{IMAGE}">
<pre>if a:
    b</pre>

<h2>Limits</h2>
<table><tr><th>Name<th>Size
<tr><td><p>row</p><td>16</table>
"""
HTML_WITH_LOGO = """<title>Refunds</title><h1><img alt="Logo"></h1>
<svg><svg/></svg><p>Within a week.</p>"""


@pytest.fixture
def add_document(index, tiny_model, tmp_path):
    def add(name, text, passage_tokens=200):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        recipe = ["-m", tiny_model, "--template=plain", "--layers=0"]
        return index.add(path, *recipe, "--passage-tokens", passage_tokens)

    return add


def list_passages(index):
    hits = index.search("a", "--passages", "--mode=dense", "-k", 9999)
    hits.sort(key=lambda hit: hit["passage"])
    return [(hit["heading"], hit["start_line"], hit["end_line"], hit["text"]) for hit in hits]


def generate_paragraphs(count):
    choose = random.Random(count).choices
    words = [f"w{number}" for number in range(50)]
    return [" ".join(choose(words, k=4 + number % 9)) + "." for number in range(count)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_markdown_is_split_at_headings_without_image_data(index, add_document, line_end):
    add_document("a.md", MARKDOWN.replace("\n", line_end))
    assert list_passages(index) == [
        ("", 3, 3, "Preface."),
        (
            "Guide > Install it",
            9,
            17,
            "## Install *it*\n\nUnpack.\n\n```sh\n# not a heading\n\nmake\n```",
        ),
        ("Guide > Linux", 19, 23, "Linux\n-----\n\n![Diagram]()\nUse apt."),
        ("Empty", 25, 25, "# Empty"),
    ]
    assert IMAGE[:40].encode() not in index.path.read_bytes()


def test_python_markdown_with_cr_line_ends_keeps_headings_and_line_numbers(
    index, run_python, tiny_model
):
    """The file reader converts line ends, so only this path gives the parser a lone CR."""
    script = """
        import sys, forevec
        text = "# A\\rred\\r\\r## B\\rblue"
        forevec.Index(sys.argv[1], sys.argv[2]).add([text], document_format="markdown")
    """
    run_python(script, index.path, tiny_model)
    assert list_passages(index) == [("A", 1, 2, "# A\nred"), ("A > B", 4, 5, "## B\nblue")]


def test_html_gives_visible_text_with_source_lines(index, add_document):
    add_document("a.html", HTML)
    paragraph = "Unpack & a line that is long enough for a vector register, then run. Diagram"
    assert list_passages(index) == [
        ("Guide > Install it", 6, 11, f"Install it¶\n\n{paragraph}\n\nif a:\n    b"),
        ("Guide > Limits", 13, 15, "Limits\n\nName | Size\nrow | 16"),
    ]


def test_tables_and_code_are_not_split_and_every_line_is_in_one_passage(index, add_document):
    table = "| a | b |\n|---|---|\n" + "\n".join(f"| row. {n} | {n} |" for n in range(7))
    code = "```\n" + "\n\n".join(f"call({number}). x" for number in range(8)) + "\n```"
    long_code = "```\n" + "\n".join(f"long({number})" for number in range(60)) + "\n```"
    blocks = [*generate_paragraphs(30), table, code, long_code, "- one\n- two", "## Part"]
    random.Random(1).shuffle(blocks)
    text = "\n\n".join(blocks)
    add_document("a.md", text, passage_tokens=120)

    passages = list_passages(index)
    lines = text.split("\n")
    for _, start_line, end_line, passage in passages:
        assert passage == "\n".join(lines[start_line - 1 : end_line])
        assert len(passage) <= 120 * 1.4
    assert " ".join(passage for *_, passage in passages).split() == text.split()
    assert all(any(block in passage for *_, passage in passages) for block in (table, code))


@pytest.mark.parametrize(
    ("name", "separator"), [("a.md", "\n\n"), ("a.md", " "), ("a.html", "<p>")]
)
def test_edit_embeds_only_nearby_passages(index, add_document, name, separator):
    paragraphs = generate_paragraphs(200)
    assert add_document(name, separator.join(paragraphs))["embedded_passages"] > 30
    before = {passage for *_, passage in list_passages(index)}
    paragraphs.insert(20, "An inserted sentence.")
    embedded_count = add_document(name, separator.join(paragraphs))["embedded_passages"]
    assert embedded_count == len({passage for *_, passage in list_passages(index)} - before)
    assert 1 <= embedded_count <= 4


def test_inserted_blank_lines_update_line_numbers_without_the_model(index, add_document):
    add_document("a.html", "<p>one")
    assert add_document("a.html", "\n\n<p>one")["embedded_passages"] == 0
    assert list_passages(index) == [("", 3, 3, "one")]


def test_passage_is_embedded_and_matched_with_its_heading_path(
    index, add_document, embed, tiny_model, tmp_path
):
    add_document("a.md", "# Router\n## Reset\nHold it.\n## Lights\nGreen, green.\n# Modem\nGreen.")
    index.add("--export", tmp_path / "out.parquet")
    records = pq.read_table(tmp_path / "out.parquet").to_pylist()
    locations = [json.loads(record["columns"]) for record in records]
    assert locations[0] == {"heading": "Router > Reset", "start_line": 2, "end_line": 3}
    texts = [
        f"{location['heading']}\n{record['text']}"
        for location, record in zip(locations, records, strict=True)
    ]
    expected = embed(tiny_model, texts, "--template=plain", "--layers=0", precision="int8")
    np.testing.assert_allclose([record["embedding"] for record in records], expected, atol=1e-3)

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE t USING fts5(text, tokenize = porter)")
        database.executemany("INSERT INTO t(rowid, text) VALUES (?, ?)", enumerate(texts))
        bm25 = dict(database.execute("SELECT rowid, -bm25(t) FROM t('router OR light')"))
    hits = index.search("router light", "--mode=keyword", "--passages")
    assert {hit["passage"]: hit["score"] for hit in hits} == pytest.approx(bm25)
    assert len(index.search("router light", "--mode=keyword")) == 1


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        (["guides/**"], ["guides/a.md", "guides/deep/b.html"]),
        (["docs/guides/*.md"], ["guides/a.md"]),
        (["*.html", "c.*"], ["guides/deep/b.html", "old/guides/c.txt"]),
        (["missing/**"], []),
    ],
)
def test_path_matches_within_the_indexed_directory(index, tiny_model, tmp_path, globs, expected):
    for name in ("guides/a.md", "guides/deep/b.html", "old/guides/c.txt"):
        (tmp_path / "docs" / name).parent.mkdir(parents=True)
        (tmp_path / "docs" / name).write_text(name)
    index.add(tmp_path / "docs", "-m", tiny_model)
    found = index.ids("a", *(f"--path={glob}" for glob in globs))
    assert sorted(found) == [f"docs/{name}" for name in expected]


def test_path_glob_is_limited_to_512_bytes(index, add_document):
    add_document("a.md", "red")
    assert index.ids("red", "--path", "*" * 512) == ["a.md"]
    for glob in ("*" * 513, "*" + "é" * 256):
        assert "513 bytes, but the limit is 512" in index.get_error("search", "red", "--path", glob)


def test_python_adds_documents_and_searches_in_batches(run_python, tiny_model, tmp_path):
    script = """
        import sys, forevec
        index = forevec.Index(sys.argv[1], sys.argv[2])
        texts = ["# A\\nred\\n# B\\nblue", "red"]
        index.add(texts, ["x", "y"], {"size": [5, 50]}, source="s.md", document_format="markdown")
        options = {"mode": "keyword", "passages": True, "where": "size<10", "path": "*.md"}
        for hits in index.search_batch(["red", "blue"], **options):
            print([(hit.id, hit.heading, hit.start_line, hit.relevance) for hit in hits])
        print(index.search("red", min_score=1, where=["size>10"], query_instruction="Why?"))
    """
    assert run_python(script, tmp_path / "index.db", tiny_model).splitlines() == [
        "[('x', 'A', 1, None)]",
        "[('x', 'B', 3, None)]",
        "[]",
    ]


def test_html_title_survives_a_logo_heading_and_text_survives_nested_svg(index, add_document):
    add_document("page.html", HTML_WITH_LOGO)
    for query in ("refunds", "week"):
        assert len(index.search(query, "--mode=keyword")) == 1


@pytest.mark.parametrize(
    "markup",
    [
        "<div hidden><div>secret</div>secret</div>visible",
        "<p hidden>secret<b>secret</b><p>visible",
        "<div><p hidden>secret</div>visible",
        "<ul><li hidden>secret<ul><li>secret</ul><li>visible</ul>",
        "<table><tr hidden><td>secret<tr><td>visible</table>",
        '<input hidden><img hidden alt="secret">visible',
        '<body hidden><p hidden="until-found">visible',
    ],
)
def test_html_omits_elements_with_hidden_attribute(index, add_document, markup):
    add_document("page.html", markup)
    hits = index.search("secret visible", "--mode=keyword", "--passages")
    assert [hit["text"] for hit in hits] == ["visible"]
