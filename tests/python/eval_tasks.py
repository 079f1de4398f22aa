"""Texts and helpers for the tests of `forevec eval`."""

import random

import pandas as pd
import pytest

SENTENCE = "parcel never came food cold service slow query passage search wrong answer"
TEXTS = sorted({" ".join(random.Random(seed).sample(SENTENCE.split(), 4)) for seed in range(200)})
FOOD_INSTRUCTION, SERVICE_INSTRUCTION = "How was the food?", "How was the service?"
ASPECTS = [f"--aspect=food={FOOD_INSTRUCTION}", f"--aspect=service={SERVICE_INSTRUCTION}"]


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame(rows)
    if path.suffix == ".parquet":
        table.to_parquet(path)
    elif path.suffix in (".csv", ".tsv"):
        table.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False)
    else:
        table.to_json(path, orient="records", lines=True)
    return path


def assert_scores(result, main_metric, expected):
    assert result["metric"] == main_metric, result
    scores = {main_metric: result["score"]} | result["scores"]
    for name, value in expected.items():
        assert scores[name] == pytest.approx(100 * value, abs=1e-4), (name, scores, value)
    assert result["interval"][0] <= result["score"] <= result["interval"][1], result
