"""`forevec search`: scores, filters and queries, against NumPy and SQLite's own BM25."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from index_runner import (
    PROBLEM_INSTRUCTION,
    QUERY,
    TEXTS,
)


def compute_centered_cosines(query, documents):
    centroid = documents.sum(0) / (len(documents) + 2)
    query, documents = query - centroid, documents - centroid
    return documents @ query / np.linalg.norm(documents, axis=1) / np.linalg.norm(query)


def compute_bm25(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE t USING fts5(text, tokenize = porter)")
        database.executemany("INSERT INTO t(rowid, text) VALUES (?, ?)", enumerate(TEXTS))
        words = " OR ".join(query.split())
        actual = dict(database.execute("SELECT rowid, -bm25(t) FROM t(?)", [words]))
    return np.array([actual.get(row, 0) for row in range(len(TEXTS))])


def assert_top_scores(hits, scores, tolerance=3e-3):
    actual = [hit["score"] for hit in hits]
    assert actual == pytest.approx(sorted(scores, reverse=True)[:10], abs=tolerance)
    assert actual == pytest.approx([scores[int(hit["id"])] for hit in hits], abs=tolerance)


def test_keyword_scores_are_bm25(populated_index):
    assert_top_scores(populated_index.search(QUERY, "--mode=keyword"), compute_bm25(QUERY), 1e-9)


@pytest.mark.parametrize(
    ("options", "query_options", "document_options"),
    [
        (["--mode=dense"], [], []),
        (["-i", PROBLEM_INSTRUCTION], ["-i", PROBLEM_INSTRUCTION], ["-i", PROBLEM_INSTRUCTION]),
        (["--mode=dense", "--query-instruction=Who?"], ["-i", "Who?"], []),
    ],
)
def test_dense_scores_are_mean_centered_cosines(
    populated_index, embed_texts, options, query_options, document_options
):
    query = embed_texts([QUERY], "--as=query", *query_options)[0]
    assert_top_scores(
        populated_index.search(QUERY, *options),
        compute_centered_cosines(query, embed_texts(TEXTS, *document_options)),
    )


def test_hybrid_averages_z_scores(populated_index, embed_texts):
    dense = compute_centered_cosines(embed_texts([QUERY], "--as=query")[0], embed_texts(TEXTS))
    dense, keyword = ((x - x.mean()) / x.std() for x in (dense, compute_bm25(QUERY)))
    assert_top_scores(populated_index.search(QUERY), 0.5 * dense + 0.5 * keyword, 2e-2)


def test_like_ranks_other_rows_by_cosine(populated_index, embed_texts):
    documents = embed_texts(TEXTS, "-i", PROBLEM_INSTRUCTION)
    scores = compute_centered_cosines(documents[7], documents)
    scores[7] = -1
    assert_top_scores(populated_index.search("--like=0007", "-i", PROBLEM_INSTRUCTION), scores)


def test_unindexed_aspect_reranks_candidates(populated_index, embed_texts, forevec):
    candidates = [int(key) for key in populated_index.ids(QUERY, "-k", 20)]
    scores = np.full(len(TEXTS), -1.0)
    documents = embed_texts([TEXTS[row] for row in candidates], "-i", "Who?")
    scores[candidates] = compute_centered_cosines(
        embed_texts([QUERY], "--as=query", "-i", "Who?")[0], documents
    )
    arguments = [QUERY, "-i", "Who?", "--candidates=20", "--json", "--db", populated_index.path]
    process = forevec("search", *arguments)
    assert "not indexed, so it reranked the top 20" in process.stderr
    assert_top_scores(json.loads(process.stdout), scores)


@pytest.mark.parametrize("mode", ["hybrid", "dense", "keyword"])
def test_where_filters_before_top_k(populated_index, mode):
    hits = populated_index.search(
        QUERY, "--mode", mode, "--where=part=1", "--where=part=2", "-k", 40
    )
    assert len(hits) == 40
    assert {hit["columns"]["part"] for hit in hits} == {"1", "2"}
    assert populated_index.search(QUERY, "--mode", mode, "--where=part=1' OR '1'='1") == []


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["price>=10"], "bc"),
        (["price>9", "price<100"], "b"),
        (["created>=2026-03-01"], "bc"),
        (["created<=2026-03-01", "status!=closed"], "a"),
        (["status!=closed"], "acd"),
        (["status=open", "status=closed", "price<=10"], "ab"),
        (["status!=x' OR '1'='1"], "abcd"),
    ],
)
def test_where_compares_numbers_and_dates(index, tiny_model, conditions, expected):
    rows = (
        "id,text,price,created,status\n"
        "a,late,9,2026-02-28,open\n"
        "b,late,10,2026-03-01 09:30,closed\n"
        "c,late,100.5,2026-12-01,open\n"
        "d,late,,,\n"
    )
    index.add("-", "--format=csv", "-m", tiny_model, stdin=rows)
    assert sorted(index.ids("late", *(f"--where={text}" for text in conditions))) == [*expected]


@pytest.mark.parametrize(
    "options",
    [
        ["--mode=dense"],
        ["--mode=keyword"],
        ["--where=part>0"],
        ["-i", PROBLEM_INSTRUCTION, "--passages"],
    ],
)
def test_query_file_gives_the_results_of_single_searches(populated_index, tmp_path, options):
    queries = [QUERY, "word5", "word9 word30", 'a "word1"']
    (tmp_path / "queries.txt").write_text("\n".join(queries))
    batch = populated_index.search("--queries", tmp_path / "queries.txt", *options)
    assert [result["query"] for result in batch] == queries
    assert [result["hits"] for result in batch] == [
        populated_index.search(q, *options) for q in queries
    ]


def test_query_file_takes_the_input_options(populated_index, tmp_path):
    path = tmp_path / "queries.dat"
    path.write_text("key,query\nq7,word5 café\n", encoding="windows-1252")
    options = ["--format=csv", "--encoding=windows-1252", "--column=query", "--id-column=key"]
    assert populated_index.search("--queries", path, *options) == [
        {"id": "q7", "query": "word5 café", "hits": populated_index.search("word5 café")}
    ]


def test_relevance_is_the_plain_cosine_and_min_score_applies_to_it(populated_index, embed_texts):
    expected = embed_texts(TEXTS) @ embed_texts([QUERY], "--as=query")[0]
    hits = populated_index.search(QUERY, "-k", 50)
    relevances = [hit["relevance"] for hit in hits]
    assert relevances == pytest.approx([expected[int(hit["id"])] for hit in hits], abs=1e-3)
    threshold = sorted(relevances)[-3]
    relevant = [hit for hit in hits if hit["relevance"] >= threshold]
    assert populated_index.search(QUERY, "--min-score", threshold) == relevant


def test_where_matches_column_names_in_any_case_and_ignores_padding(index, tiny_model, tmp_path):
    (tmp_path / "a.csv").write_text("id, text, État\n1, late, open\n2, lost, closed\n")
    (tmp_path / "b.csv").write_text("id,text,état\n3,cold, open\n4,wet,open \n5,old,opened\n")
    index.add(tmp_path / "a.csv", tmp_path / "b.csv", "-m", tiny_model)
    for name in ("État", "état", "ÉTAT"):
        assert sorted(index.ids("a", f"--where={name}=open")) == ["1", "3", "4"]
    assert sorted(index.ids("a", "--where=ÉTAT=closed", "--where=éTAT=opened")) == ["2", "5"]


def test_where_distinguishes_columns_of_one_row_that_differ_in_case(index, tiny_model):
    index.add("-", "--format=csv", "-m", tiny_model, stdin="id,text,n,N\n1,a,x,y\n2,b,y,x\n")
    assert index.ids("a", "--where=n=x") == index.ids("a", "--where=N=y") == ["1"]


def test_repeated_columns_keep_every_value_and_match_where(index, tiny_model, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,Note,Note,Tag,Tag,Tag.1,Tag\n1,one,two,a,b,c,d\n2,three,,b,,,\n3,four,,c,,b,\n"
    )
    (tmp_path / "b.csv").write_text("id,Note,Tag.2\n4,five,b\n")
    index.add(tmp_path / "a.csv", tmp_path / "b.csv", "--column=Note", "-m", tiny_model)
    (hit,) = index.search("a", "--where=tag=d")
    assert hit["text"] == "one two"
    assert hit["columns"] == {"Tag": "a", "Tag.2": "b", "Tag.1": "c", "Tag.3": "d"}
    assert sorted(index.ids("a", "--where=Tag=b")) == ["1", "2"]


def test_search_reads_one_query_per_line_of_standard_input(populated_index, forevec):
    arguments = ["search", "-", "--db", populated_index.path, "-k", 3]
    lines = forevec(*arguments, "--json", stdin=f"\ufeff{QUERY}\r\n\r\nword5").stdout.splitlines()
    assert list(map(json.loads, lines)) == [
        populated_index.search(q, "-k", 3) for q in (QUERY, "word5")
    ]
    assert forevec(*arguments, stdin="word5\n").stdout.startswith("Query: word5\n 1. ")
    assert "no query" in forevec(*arguments, status=2).stderr


def test_query_without_keyword_hits_uses_dense_ranking(populated_index):
    query = "NEAR(\"'; DROP TABLE rows; --* ^"
    assert populated_index.ids(query, "--mode=keyword") == []
    assert populated_index.ids(query) == populated_index.ids(query, "--mode=dense")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "no query"),
        (["a", "--like=0001"], "give one"),
        (["--like=7"], 'no row with the id "7"'),
        (["a", "--where=size=1"], 'it has "part"'),
        (["a", "--where=part"], "COLUMN=VALUE"),
        (["a", "--mode=keyword", "-i", PROBLEM_INSTRUCTION], "keywords ignore"),
        (["a", "--mode=keyword", "--min-score=0.3"], "needs --reranker"),
        (["a", "--min-score=high"], "must be a number"),
        (["a", "--min-score=nan"], "from -1 to 1"),
        (["a", "--path=**/**/**/**/**/a"], "more than 4"),
        (["a", "--column=query"], "--column applies only to the file of --queries"),
        (["a", "--method=mean"], "another recipe"),
    ],
)
def test_invalid_search_is_rejected(populated_index, arguments, message):
    assert message in populated_index.get_error("search", *arguments)
