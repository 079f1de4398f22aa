"""An index with an encoder, an instruction model and a reranker."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from index_runner import write_csv
from tiny import write_tiny_model

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
INSTRUCTION = "What went wrong?"
QUERY = "How do I change my forgotten password?"
TEXTS = [
    "To reset a password that you have forgotten, open Settings and choose Reset.",
    "Parcels arrive within three days.",
    "We change the oil of every rental car.",
    "Invoices are sent monthly.",
]


@pytest.fixture
def rows(tmp_path):
    records = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
    return write_csv(tmp_path / "rows.csv", records)


def test_default_index_uses_the_encoder_and_rejects_off_topic_queries(index, rows):
    summary = index.add(rows)
    assert (summary["model"], summary["instruction_model"]) == (ENCODER, None)
    assert index.ids(QUERY, "--min-score=0.3") == ["0"]
    assert index.ids("a recipe for lasagne", "--min-score=0.3") == []
    assert index.ids("arrival", "--mode=dense", "--query-instruction=of parcels", "-k", 1) == ["1"]


@pytest.mark.parametrize(("options", "feedback_weight"), [([], 0.35), (["--passages"], 0)])
def test_encoder_hybrid_score_has_uncentered_cosines_and_feedback(
    index, rows, forevec, tmp_path, options, feedback_weight
):
    index.add(rows)
    output = tmp_path / "vectors.npy"
    forevec("embed", *(f"--text={text}" for text in [QUERY, *TEXTS]), "-m", ENCODER, "-o", output)
    query_vector, vectors = np.load(output)[0], np.load(output)[1:]

    def get_scores(mode):
        scores = np.zeros(len(TEXTS))
        for hit in index.search(QUERY, "--mode", mode, *options):
            scores[int(hit["id"])] = hit["score"]
        return scores

    cosines = vectors @ query_vector
    assert get_scores("dense") == pytest.approx(cosines, abs=2e-3)
    dense, keyword = ((x - x.mean()) / x.std() for x in (cosines, get_scores("keyword")))
    fused = 0.7 * dense + 0.3 * keyword
    feedback = np.maximum(vectors @ vectors[fused.argmax()], 0) / cosines.std()
    assert get_scores("hybrid") == pytest.approx(fused + feedback_weight * feedback, abs=2e-2)


def test_default_index_embeds_the_end_of_a_passage_beyond_the_window(index):
    index.add(*(f"--text={'and so on ' * 100}{text}" for text in TEXTS[:2]), "--passage-tokens=999")
    first, second = index.search(QUERY, "--mode=dense", "-m", ENCODER)
    assert first["text"].endswith(TEXTS[0])
    assert first["relevance"] > second["relevance"]


def test_each_aspect_has_the_vectors_of_its_model(index, rows, embed, tiny_model, tmp_path):
    index.add(rows, "--instruction-model", tiny_model, "--precision=f32")
    summary = index.add("-i", INSTRUCTION, "--precision=f32")
    assert (summary["dimensions"], summary["instruction_model"]["dimensions"]) == (384, 64)
    index.add("--text=One more.", "--precision=f32", "--export", tmp_path / "out.parquet")

    texts = [*TEXTS, "One more."]
    vectors = pq.read_table(tmp_path / "out.parquet")["embedding"].to_pylist()
    instructed = embed(tiny_model, texts, "-i", INSTRUCTION)
    np.testing.assert_allclose(vectors[0::2], embed(ENCODER, texts), atol=1e-3)
    np.testing.assert_allclose(vectors[1::2], instructed, atol=1e-3)
    for instruction in (INSTRUCTION, "Not indexed?"):
        options = ["-i", instruction]
        (hit,) = index.search(QUERY, *options, "-k", 1, "--precision=f32")
        query = embed(tiny_model, [QUERY], "--as=query", *options)[0]
        expected = embed(tiny_model, [hit["text"]], *options)[0] @ query
        assert hit["relevance"] == pytest.approx(expected, abs=1e-3)


def test_instruction_model_may_move_but_not_change(index, rows, tiny_model, tmp_path):
    model = write_tiny_model(tmp_path / "model", seed=1)
    index.add(rows, "-m", tiny_model, "--instruction-model", model, "-i", INSTRUCTION)
    expected = index.search(QUERY, "-i", INSTRUCTION)
    moved = model.rename(tmp_path / "moved")
    assert len(index.search(QUERY)) == len(TEXTS)
    assert "with --instruction-model" in index.get_error("search", QUERY, "-i", INSTRUCTION)
    assert index.search(QUERY, "-i", INSTRUCTION, "--instruction-model", moved) == expected
    assert "another model" in index.get_error("index", rows, "--instruction-model", tiny_model)


def test_aspects_of_the_base_model_exclude_an_instruction_model(index, rows, tiny_model):
    index.add(rows, "-m", tiny_model, "-i", INSTRUCTION)
    assert "its own model" in index.get_error("index", rows, "--instruction-model", tiny_model)


@pytest.mark.parametrize(("options", "weight"), [([], 0.5), (["--passages"], 0.7)])
def test_reranker_sets_relevance_and_is_fused_with_the_first_stage(
    index, rows, forevec, run_python, tiny_model, options, weight
):
    index.add(rows, "-m", tiny_model)
    first_stage = {hit["id"]: hit["score"] for hit in index.search(QUERY, *options)}
    reranked = json.loads(forevec("rerank", QUERY, rows, "-m", RERANKER, "--json").stdout)
    logits = {hit["id"]: hit["score"] for hit in reranked}
    hits = index.search(QUERY, "--reranker", RERANKER, *options)

    hit_logits, first_scores = (
        np.array([scores[hit["id"]] for hit in hits]) for scores in (logits, first_stage)
    )
    assert [hit["relevance"] for hit in hits] == pytest.approx(1 / (1 + np.exp(-hit_logits)))
    second, first = ((x - x.mean()) / x.std() for x in (hit_logits, first_scores))
    expected = weight * second + (1 - weight) * first
    assert [hit["score"] for hit in hits] == pytest.approx(sorted(expected, reverse=True))

    script = """
        import sys, forevec
        hits = forevec.Index(sys.argv[1]).search(sys.argv[2], reranker=sys.argv[3], min_score=0.1)
        print(*(hit.id for hit in hits))
    """
    assert run_python(script, index.path, QUERY, RERANKER) == "0\n"
