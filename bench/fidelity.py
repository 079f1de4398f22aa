"""Measures the cosine similarity between forevec's int8 and f32 vectors."""

import sys
from pathlib import Path

from engines import Engine
from measurements import record_table
from speed import MEAN_COSINE_THRESHOLD
from workloads import Call, Corpus, scale_count

MIN_COSINE_THRESHOLD = 0.995
METHODS = ("va", "wva", "aligned-wva", "last")


def check_fidelity(
    title: str, model: Path, corpus: Corpus, thread_count: int, scale: float
) -> bool:
    """Records a table and returns whether every cell meets both thresholds."""
    texts = {
        "short": corpus.sentences[: scale_count(16, scale)],
        "500 tokens": corpus.truncate_documents(
            model, scale_count(3, scale), max_tokens=500, min_tokens=500
        ),
    }
    rows = {kind: {"texts": kind} for kind in texts}
    has_passed = True
    with (
        Engine("forevec", "int8").start(model, thread_count) as int8,
        Engine("forevec", "f32").start(model, thread_count) as f32,
    ):
        for method in METHODS:
            for kind, group in texts.items():
                calls = [Call(group, method=method)]
                cosines = int8.run(calls, {}).compute_cosines(f32.run(calls, {}))
                mean_cosine, min_cosine = cosines.mean(), cosines.min()
                rows[kind][method] = f"{mean_cosine:.5f} / {min_cosine:.5f}"
                if not (
                    mean_cosine >= MEAN_COSINE_THRESHOLD and min_cosine >= MIN_COSINE_THRESHOLD
                ):
                    print(f"{method} on {kind} texts is below a threshold", file=sys.stderr)
                    has_passed = False
    sentence_count, document_count = map(len, texts.values())
    description = (
        f"The mean / minimum cosine of `int8` to `f32`, on {sentence_count} sentences and"
        f" {document_count} documents. Texts: {corpus.source}."
    )
    record_table(title, description, list(rows.values()))
    return has_passed
