"""`questions.json` in `forevec eval`, and bench/quality_suite.py, on small generated sets."""

import itertools
import json
import random

import numpy as np
import pytest

import quality_suite
from quality_tasks import write_rows

WORDS = ["parcel", "never", "came", "food", "cold", "service", "slow", "query", "wrong", "answer"]
INSTRUCTIONS = {"topic": "Which topic?", "style": "Which style?", "language": "Which language?"}


def make_text(seed):
    return " ".join(random.Random(seed).sample(WORDS, 4))


def write_set(directory, instructions, split="test"):
    rows = [
        {"text": make_text(seed), "labels": dict(zip(INSTRUCTIONS, values, strict=True))}
        for seed, values in enumerate(itertools.product("abc", "de", "fghi"))
    ]
    if len(instructions) == 1:
        rows = [{"text": row["text"], "label": row["labels"]["topic"]} for row in rows]
    write_rows(directory, split, rows)
    (directory / "questions.json").write_text(json.dumps(instructions))
    return directory


@pytest.fixture
def evaluate(forevec, tiny_model):
    def evaluate_path(path, *options):
        [result] = json.loads(forevec("eval", path, "-m", tiny_model, "--json", *options).stdout)
        return result["metric"], result["score"], result["scores"]

    return evaluate_path


def test_eval_takes_the_first_two_questions_in_file_order(evaluate, tmp_path):
    aspects = [f"--aspect={name}={INSTRUCTIONS[name]}" for name in ["topic", "style"]]
    result = evaluate(write_set(tmp_path, INSTRUCTIONS))
    assert result[0] == "aspect_score"
    assert result == evaluate(tmp_path / "test.jsonl", *aspects)


@pytest.mark.parametrize("option", ["--aspect=language=Why?", "--label-column=language"])
def test_eval_options_that_name_a_label_override_the_questions(evaluate, tmp_path, option):
    write_set(tmp_path, INSTRUCTIONS)
    assert evaluate(tmp_path, option) == evaluate(tmp_path / "test.jsonl", option)


def test_eval_uses_a_single_question_unless_given_an_instruction(evaluate, tmp_path):
    table = write_set(tmp_path, {"relation": "How?"}) / "test.jsonl"
    assert evaluate(tmp_path) == evaluate(table, "-i", "How?") != evaluate(table)
    assert evaluate(tmp_path, "-i", "Why?") == evaluate(table, "-i", "Why?")


@pytest.mark.parametrize(
    "content", ["{", "[]", "{}", '{"topic": 1}', '{"topic": "Why?", "missing": "Who?"}']
)
def test_eval_rejects_invalid_questions_by_file_name(forevec, tiny_model, tmp_path, content):
    (write_set(tmp_path, INSTRUCTIONS) / "questions.json").write_text(content)
    assert "questions.json" in forevec("eval", tmp_path, "-m", tiny_model, status=2).stderr


def test_suite_prints_each_sets_scores_and_their_mean(
    evaluate, executable_path, tiny_model, tmp_path, capsys
):
    first = write_set(tmp_path / "aspects/first", INSTRUCTIONS, "dev")
    second = write_set(tmp_path / "aspects/second", dict(reversed(INSTRUCTIONS.items())), "dev")
    write_set(tmp_path / "aspects/complaints", {"label": "What went wrong?"}, "dev")
    pairs = [{"sentence1": make_text(n), "sentence2": "food", "score": n % 5} for n in range(20)]
    write_rows(tmp_path / "stsb", "dev", pairs)

    def run_suite(*options):
        quality_suite.main(
            [
                f"--data={tmp_path}",
                f"--model={tiny_model}",
                f"--program={executable_path}",
                *options,
            ]
        )
        lines = capsys.readouterr().out.strip().splitlines()[2:]
        rows = [map(str.strip, line.split("|")[1:-1]) for line in lines]
        return {name: [float(x) for x in cell.split(" / ")] for name, _, cell in rows}

    rows = run_suite("--full")
    assert list(rows) == ["first", "second", "complaints", "stsb", "mean", "total"]
    scores = [evaluate(directory, "--split=dev")[1] for directory in [first, second]]
    printed_scores = [rows[name][0] for name in ["first", "second", "mean"]]
    assert printed_scores == pytest.approx([*scores, np.mean(scores)], abs=0.051)
    assert run_suite("--rows=4", "--set=first")["first"] != rows["first"]
