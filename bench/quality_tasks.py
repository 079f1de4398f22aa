"""The tasks of the quality table, written out so that every embedder gets the same samples."""

import csv
import gzip
import json
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    title: str
    kind: str
    source: str
    size: int  # The sample size: pairs, texts, queries or, for retrieval, documents.
    aspects: dict[str, str] = field(default_factory=dict)


REVIEWS = {"food": "How was the food?", "service": "How was the service?"}
TWEETS = {
    "sentiment": "How does the customer feel?",
    "airline": "Which airline is the tweet about?",
}
TASKS = [
    Task("STS-B", "similarity", "stsb", 100),
    Task("reviews", "aspects", "aspects/reviews", 48, REVIEWS),
    Task("tweets", "aspects", "aspects/tweets", 48, TWEETS),
    Task("Chinese", "similarity", "stsb-zh", 100),
    Task("Cranfield", "retrieval", "cranfield", 80),
    Task("TrecQA", "reranking", "trecqa", 30),
    Task("titles", "clustering", "stackoverflow-titles", 200),
    Task("emotion", "classification", "tweet-emotion", 100),
]


def read_rows(directory: Path, name: str) -> list[Row]:
    path = directory / f"{name}.jsonl"
    text = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return [json.loads(line) for line in text.splitlines()]


def read_qrels(directory: Path) -> list[Row]:
    with (directory / "qrels/test.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_rows(directory: Path, name: str, rows: list[Row]) -> None:
    path = directory / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def sample(rows: list[Any], size: int | None) -> list[Any]:
    return rows if size is None else random.Random(0).sample(rows, min(size, len(rows)))


def sample_balanced(rows: list[Row], column: str, size: int | None) -> list[Row]:
    """Samples the same number of rows for each label, or all rows of a rarer label."""
    if size is None:
        return rows
    rows_per_label = max(1, size // len({str(row[column]) for row in rows}))
    label_counts: Counter[str] = Counter()
    selected_rows = []
    for row in sample(rows, len(rows)):
        label_counts[str(row[column])] += 1
        if label_counts[str(row[column])] <= rows_per_label:
            selected_rows.append(row)
    return selected_rows


def write_task(task: Task, data: Path, directory: Path, size: int | None) -> None:
    """Writes a sample of `size` rows, or the full test set if `size` is None."""
    source = data / task.source
    match task.kind:
        case "similarity":
            write_rows(directory, "test", sample(read_rows(source, "test"), size))
        case "aspects":
            write_rows(
                directory, "test", sample_balanced(read_rows(source, "test"), "labels", size)
            )
        case "clustering":
            write_rows(directory, "test", sample_balanced(read_rows(source, "all"), "label", size))
        case "classification":
            write_rows(directory, "test", sample(read_rows(source, "test"), size))
            write_rows(
                directory, "train", sample_balanced(read_rows(source, "train"), "label", size)
            )
        case "reranking":
            rows = [row for row in read_rows(source, "test") if row["positive"] and row["negative"]]
            for row in rows:
                row.update(positive=sample(row["positive"], 1), negative=sample(row["negative"], 5))
            write_rows(directory, "test", sample(rows, size))
        case "retrieval":
            # Queries are cheap, so the sample keeps every query with a relevant document.
            corpus = sample([row for row in read_rows(source, "corpus") if row["text"]], size)
            ids = {row["_id"] for row in corpus}
            qrels = [row for row in read_qrels(source) if row["corpus-id"] in ids]
            write_rows(directory, "corpus", corpus)
            write_rows(directory, "queries", read_rows(source, "queries"))
            write_rows(directory, "qrels/test", [row for row in qrels if int(row["score"]) > 0])
