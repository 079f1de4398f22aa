"""`forevec dedupe` and `forevec.dedupe`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from forevec import Embedder, TextError, dedupe

TICKETS = list(pd.read_csv(Path(__file__).parents[2] / "examples" / "tickets.csv")["text"])[:40]


@pytest.fixture(scope="module")
def embedder(tiny_model):
    return Embedder(tiny_model, method="mean", precision="f32", threads=1)


def test_explicit_threshold_matches_brute_force_leader_clustering(embedder):
    texts = list(dict.fromkeys(TICKETS))
    vectors = embedder.encode(texts)
    cosines = vectors @ vectors.T
    threshold = float(np.quantile(cosines, 0.9)) + 1e-5
    kept, expected = [], []
    for row in range(len(texts)):
        candidates = [leader for leader in kept if cosines[row, leader] >= threshold]
        expected.append(max(candidates, key=cosines[row].__getitem__, default=-1))
        if not candidates:
            kept.append(row)
    result = dedupe(texts, threshold=threshold, model=embedder)
    assert 1 < len(kept) < len(texts)
    assert list(result.duplicate_of) == expected
    rows = np.flatnonzero(~result.is_kept)
    np.testing.assert_allclose(
        result.similarities[rows], cosines[rows, result.duplicate_of[rows]], atol=1e-5
    )


@pytest.mark.parametrize("column_type", [list, pd.Series, pl.Series])
def test_case_and_spacing_variants_are_duplicates_and_empty_texts_are_kept(embedder, column_type):
    texts = column_type([TICKETS[0], None, f" {TICKETS[0].upper()}\n", "", TICKETS[1], None])
    result = dedupe(texts, model=embedder)
    assert list(result.duplicate_of) == [-1, -1, 0, -1, -1, -1]
    assert result.similarities[2] == 1


def test_default_threshold_on_random_model_finds_edit_and_no_false_pair(embedder):
    texts = list(dict.fromkeys(TICKETS))
    result = dedupe([*texts, texts[3] + "!"], model=embedder)
    assert list(result.duplicate_of) == [-1] * len(texts) + [3]


@pytest.mark.parametrize(
    "endings", [("Order 12345", "Order 12346"), ("v1.1", "v1.2"), ("03-03", "03-04"), ("", "7")]
)
def test_conflicting_numbers_are_kept_unless_threshold_is_given(embedder, endings):
    texts = [f"{TICKETS[0]} {TICKETS[1]} {ending}." for ending in endings]
    result = dedupe(texts, model=embedder)
    assert result.is_kept.all()
    assert list(dedupe(texts, threshold=result.threshold, model=embedder).duplicate_of) == [-1, 0]


def test_texts_that_differ_after_the_window_are_kept(embedder):
    texts = [TICKETS[0] * 2 + " ".join(TICKETS[start : start + 4]) for start in (5, 10)]
    truncating_embedder = embedder.with_recipe(max_tokens=32, overflow="cut")
    assert dedupe(texts, threshold=0.9999, model=truncating_embedder).is_kept.all()


def test_invalid_text_error_has_its_row_index(embedder):
    with pytest.raises(TextError) as error:
        dedupe(["a", "a", "\ud83d"], model=embedder)
    assert error.value.index == 2


def test_command_writes_kept_rows_or_all_rows(forevec, tiny_model, tmp_path):
    frame = pd.DataFrame({"id": [*"abc"], "text": [TICKETS[0], TICKETS[1], TICKETS[0]], "n": 7})
    frame.to_csv(tmp_path / "in.csv", index=False)
    command = ["dedupe", tmp_path / "in.csv", "-m", tiny_model, "--method", "mean"]
    assert json.loads(forevec(*command, "--json", "-o", tmp_path / "unique.csv").stdout) == [
        {"id": "a", "duplicate_of": None, "similarity": None},
        {"id": "b", "duplicate_of": None, "similarity": None},
        {"id": "c", "duplicate_of": "a", "similarity": 1},
    ]
    assert pd.read_csv(tmp_path / "unique.csv").equals(frame[:2].assign(duplicate_count=[1, 0]))
    forevec(*command, "--keep-duplicates", "-o", tmp_path / "all.csv")
    assert list(pd.read_csv(tmp_path / "all.csv")["duplicate_of"].fillna("")) == ["", "", "a"]
    assert forevec(*command).stdout.splitlines()[1].split()[:3] == ["c", "a", "1.000"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", "90"], "above 0 and at most 1"),
        (["--threshold", "nan"], "above 0 and at most 1"),
        (["--threshold", "0,9"], "must be a decimal number"),
        (["--overflow", "cut"], "--overflow must be split"),
        (["-o", "out.npy"], "must end in .csv, .tsv, .jsonl, .xlsx or .parquet"),
    ],
)
def test_invalid_option_is_rejected_before_model_loads(forevec, options, message):
    assert message in forevec("dedupe", "--text", "a", "-m", "./missing", *options, status=2).stderr


def test_default_model_finds_paraphrases_in_two_languages():
    texts = [
        "I think my card has been stolen!",
        "My card has not arrived yet.",
        "Hi, I think that my card has been stolen.",
        "我的包裹还没有到。",
        "我的密码不能用了。",
        "我的包裹还没到。",
    ]
    assert list(dedupe(texts).duplicate_of) == [-1, -1, 0, -1, -1, 3]


def test_texts_that_differ_only_in_unknown_tokens_are_kept():
    result = dedupe(["I feel 😀", "I feel 😡"], model="sentence-transformers/all-MiniLM-L6-v2")
    assert result.is_kept.all()
