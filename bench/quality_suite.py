"""Scores instruction following: the aspect sets, `complaints` and STS-B, on samples or in full."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from measurements import record_table
from quality_tasks import REVIEWS, TWEETS, read_rows, sample, sample_balanced, write_rows

Result = dict[str, Any]
RowKey = tuple[str, str]  # The set and the metric.

# For the sets that have no questions.json.
QUESTIONS = {"reviews": REVIEWS, "tweets": TWEETS, "complaints": {"label": "What went wrong?"}}
COMPLAINTS, STSB = "complaints", "stsb"
ASPECT_METRICS = "aspect_score / v_measure"


def read_questions(directory: Path) -> dict[str, str]:
    """Returns the first two instructions, keyed by label."""
    path = directory / "questions.json"
    questions = json.loads(path.read_text()) if path.exists() else QUESTIONS.get(directory.name, {})
    return dict(list(questions.items())[:2])


def list_sets(data: Path) -> list[str]:
    aspect_sets = [path.name for path in data.glob("aspects/*") if len(read_questions(path)) == 2]
    return [*sorted(aspect_sets), COMPLAINTS, STSB]


def write_set(name: str, options: argparse.Namespace, directory: Path) -> None:
    """Writes the rows of one set's split as the table `test`, with its questions."""
    row_count = None if options.full else options.rows
    if name == STSB:
        pairs = read_rows(options.data / STSB, options.split)
        write_rows(directory, "test", sample(pairs, row_count and 2 * row_count))
        return
    source = options.data / "aspects" / name
    questions, rows = read_questions(source), read_rows(source, options.split)
    if name == COMPLAINTS:  # One label with many values needs more rows.
        rows = sample_balanced(rows, "label", row_count and 4 * row_count)
    else:
        rows = [row | {"labels": {key: row["labels"][key] for key in questions}} for row in rows]
        rows = sample_balanced(rows, "labels", row_count)
    write_rows(directory, "test", rows)
    (directory / "questions.json").write_text(json.dumps(questions))


def evaluate_set(name: str, model: str | None, options: argparse.Namespace) -> list[Result]:
    """Returns one result per method."""
    arguments = [f"--method={method}" for method in options.method or []]
    settings = {"model": model, "precision": options.precision, "threads": options.threads}
    arguments += [f"--{key}={value}" for key, value in settings.items() if value]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, name)
        write_set(name, options, directory)
        command = [options.program, "eval", directory, "--json", *arguments]
        return list(json.loads(subprocess.check_output(command)))


def get_scores(result: Result) -> list[float]:
    """Returns the main score and, for an aspect set, the mean of its two V-measures."""
    v_measures = [score for key, score in result["scores"].items() if key.startswith("v_measure:")]
    return [result["score"], fmean(v_measures)] if v_measures else [result["score"]]


def format_scores(scores: Iterable[float]) -> str:
    return " / ".join(f"{score:.1f}" for score in scores)


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def score_model(model: str | None, options: argparse.Namespace) -> dict[RowKey, list[str]]:
    """Returns the cells of each table row, one per method."""
    cells, aspect_scores = {}, []
    start_seconds = get_child_cpu_seconds()
    for name in options.set:
        results = evaluate_set(name, model, options)
        scores = [get_scores(result) for result in results]
        metric = results[0]["metric"]
        if metric == "aspect_score":
            aspect_scores.append(scores)
            metric = ASPECT_METRICS
        cells[name, metric] = [format_scores(method_scores) for method_scores in scores]
        print(f"{name}: {', '.join(cells[name, metric])}", file=sys.stderr)
    if aspect_scores:
        cells["mean", ASPECT_METRICS] = [
            format_scores(map(fmean, zip(*method_scores, strict=True)))
            for method_scores in zip(*aspect_scores, strict=True)
        ]
    if len(options.method or []) <= 1:  # Several methods run in one process.
        cells["total", "CPU seconds"] = [f"{get_child_cpu_seconds() - start_seconds:.0f}"]
    return cells


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    add = parser.add_argument
    data = os.environ.get("FOREVEC_DATA")
    add("--data", type=Path, default=data, required=not data, help="has aspects/ and stsb/")
    add("--split", choices=("dev", "test"), default="dev", help="choose on dev (the default)")
    add("--rows", type=int, default=48, help="the approximate size of an aspect set's sample (48)")
    add("--full", action="store_true", help="score every row instead of samples")
    add("--set", action="append", help="repeatable (all)")
    add("--method", action="append", help="repeatable (the model's default)")
    add("--model", action="append", help="repeatable (the default model)")
    add("--precision")
    add("--threads")
    add("--program", type=Path, default=Path(__file__).parents[1] / "build/forevec")
    options = parser.parse_args(arguments)
    if options.rows < 1:
        parser.error(f"--rows is {options.rows}, but must be at least 1")
    known_sets = list_sets(options.data)
    if unknown_sets := set(options.set or []) - set(known_sets):
        parser.error(
            f"unknown --set {min(unknown_sets)}: {options.data} has {', '.join(known_sets)}"
        )
    model_names = [Path(model).name for model in options.model or []]
    if len(set(model_names)) < len(model_names):
        parser.error("the last path component of each --model names its column, so must be unique")
    options.set = options.set or known_sets
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_arguments(arguments)
    rows: dict[RowKey, dict[str, str]] = {}
    all_columns = []
    for model in options.model or [None]:
        model_name = Path(model or "").name
        columns = [f"{model_name} {name}".strip() or "default" for name in options.method or [""]]
        all_columns += columns
        for (name, metric), cells in score_model(model, options).items():
            row = rows.setdefault((name, metric), {"Set": name, "Metric": metric})
            row.update(zip(columns, cells, strict=True))
    sample_size = "every row" if options.full else f"samples of about {options.rows} rows"
    method = f"The [aspect suite](quality.md#the-aspect-suite), on {sample_size} of each set."
    record_table(f"{', '.join(all_columns)} on {options.split}", method, list(rows.values()))


if __name__ == "__main__":
    main()
