"""Scores `forevec classify` on the aspect sets: by label names, and with examples from `dev`."""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from measurements import TableRow, record_table
from quality_suite import read_questions
from quality_tasks import Row, read_rows, sample_balanced, write_rows

SETS = ["arguments", "commands", "hotel-reviews", "moderation", "reviews", "tweets"]


def compute_scores(is_correct: NDArray[np.bool_], confidences: NDArray[np.float64]) -> list[float]:
    """Accuracy, that of the most confident half, and the calibration error over ten bins."""
    confident_half = np.argsort(-confidences)[: len(confidences) // 2]
    bins = np.minimum(confidences * 10, 9).astype(int)
    error = np.abs(np.bincount(bins, is_correct - confidences)).sum() / len(bins)
    return [100 * is_correct.mean(), 100 * is_correct[confident_half].mean(), error]


def make_row(name: str, aspect: str, scores: Iterable[float]) -> TableRow:
    accuracy, confident_accuracy, error = scores
    return {
        "Set": name,
        "Aspect": aspect,
        "Accuracy": f"{accuracy:.1f}",
        "Of the most confident half": f"{confident_accuracy:.1f}",
        "Calibration error": f"{error:.3f}",
    }


def read_sample(source: Path, split: str, row_count: int) -> list[Row]:
    aspects = read_questions(source)
    rows = read_rows(source, split)
    rows = [row | {"labels": {aspect: row["labels"][aspect] for aspect in aspects}} for row in rows]
    return sample_balanced(rows, "labels", row_count)


def select_examples(rows: list[Row], aspect: str, count_per_label: int) -> list[Row]:
    counts: Counter[str] = Counter()
    examples = []
    for row in rows:
        label = row["labels"][aspect]
        counts[label] += 1
        if counts[label] <= count_per_label:
            examples.append({"text": row["text"], "label": label})
    return examples


def run_classify(
    options: argparse.Namespace, source: Path, aspect: str, question: str
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Returns whether each row's label is correct, and its confidence."""
    rows = read_sample(source, "test", options.rows)
    expected = [row["labels"][aspect] for row in rows]
    arguments = [f"--label={label}" for label in sorted(set(expected))]
    arguments += [] if options.no_instruction else ["-i", question]
    arguments += ["-m", options.model] if options.model else []
    with tempfile.TemporaryDirectory() as directory:
        write_rows(Path(directory), "input", rows)
        if options.examples:
            examples = select_examples(read_sample(source, "dev", 144), aspect, options.examples)
            write_rows(Path(directory), "examples", examples)
            arguments += ["--examples", f"{directory}/examples.jsonl"]
        command = [options.program, "classify", f"{directory}/input.jsonl", "--json", *arguments]
        results = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    is_correct = np.array([result["label"] for result in results]) == expected
    return is_correct, np.array([result["confidence"] for result in results])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench classify-quality", description=__doc__)
    add = parser.add_argument
    data = os.environ.get("FOREVEC_DATA")
    add("--data", type=Path, default=data, required=not data, help="has aspects/")
    add("--set", action="append", help=f"repeatable ({', '.join(SETS)})")
    add("--rows", type=int, default=96, help="the approximate size of a test sample (96)")
    add("--examples", type=int, default=0, help="the number for each label (0)")
    add("--model")
    add("--no-instruction", action="store_true", help="for a model that takes none")
    add("--program", type=Path, default=Path(__file__).parents[1] / "build/forevec")
    options = parser.parse_args()

    results, rows = [], []
    for name in options.set or SETS:
        source = options.data / "aspects" / name
        for aspect, question in read_questions(source).items():
            results.append(run_classify(options, source, aspect, question))
            rows.append(make_row(name, aspect, compute_scores(*results[-1])))
            print(*rows[-1].values(), sep=" | ", flush=True)
    mean_scores = np.mean([compute_scores(*result) for result in results], axis=0)
    is_correct, confidences = map(np.concat, zip(*results, strict=True))
    rows.append(make_row("mean", "", mean_scores))
    rows.append(make_row("pooled", "", compute_scores(is_correct, confidences)))

    model = Path(options.model).name if options.model else "Default model"
    labels = f"from {options.examples} examples a label" if options.examples else "from names"
    instruction = ["no instruction"] if options.no_instruction else []
    record_table(
        ", ".join([model, labels, *instruction, *(options.set or [])]),
        f"{len(results)} questions, each on a balanced sample of about {options.rows} test rows.",
        rows,
    )


if __name__ == "__main__":
    main()
