"""Scores all-MiniLM-L6-v2 in sentence-transformers on the tasks of quality_tasks.py."""

import functools
import random
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import hmean, spearmanr
from sentence_transformers import SentenceTransformer
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, ndcg_score, v_measure_score

from quality_tasks import Row, Task, read_rows


@functools.cache
def load_model() -> Any:
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


def embed(texts: list[str]) -> Any:
    return load_model().encode(texts, normalize_embeddings=True)


def get_column(rows: list[Row], name: str) -> list[Any]:
    return [row[name] for row in rows]


def compute_aspect_score(rows: list[Row], target: str, other: str, instruction: str) -> float:
    vectors = embed([f"{instruction} {row['text']}" for row in rows])
    target_labels, other_labels = (
        np.array(get_column(get_column(rows, "labels"), name)) for name in (target, other)
    )
    win_rates = []
    for index, cosines in enumerate(vectors @ vectors.T):
        is_same, is_same_other = (
            target_labels == target_labels[index],
            other_labels == other_labels[index],
        )
        win_rates.append(
            (cosines[is_same & ~is_same_other, None] > cosines[is_same_other & ~is_same]).mean()
        )
    return float(np.mean(win_rates))


def score_retrieval(directory: Path) -> float:
    corpus, qrels = read_rows(directory, "corpus"), read_rows(directory, "qrels/test")
    gains = {(row["query-id"], row["corpus-id"]): int(row["score"]) for row in qrels}
    judged_ids = set(get_column(qrels, "query-id"))
    queries = [row for row in read_rows(directory, "queries") if row["_id"] in judged_ids]
    documents = embed([f"{row['title']} {row['text']}" for row in corpus])
    gold = [[gains.get((query["_id"], row["_id"]), 0) for row in corpus] for query in queries]
    return float(ndcg_score(gold, embed(get_column(queries, "text")) @ documents.T, k=10))


def score_reranking(row: Row) -> float:
    query, *candidates = embed([row["query"], *row["positive"], *row["negative"]])
    gold = [1] * len(row["positive"]) + [0] * len(row["negative"])
    return float(average_precision_score(gold, np.array(candidates) @ query))


def score_classification(train: list[Row], test: list[Row]) -> float:
    train_vectors, test_vectors = embed(get_column(train, "text")), embed(get_column(test, "text"))
    labels = np.array(get_column(train, "label"))
    indices_by_label = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    generator = random.Random(0)
    scores = []
    for _ in range(10):
        sample_indices = [
            index
            for label_indices in indices_by_label
            for index in generator.sample(label_indices, 8)
        ]
        classifier = LogisticRegression().fit(train_vectors[sample_indices], labels[sample_indices])
        scores.append(classifier.score(test_vectors, get_column(test, "label")))
    return float(np.mean(scores))


def score_task(task: Task, directory: Path) -> float:
    """Returns the task's main score as a fraction of 1."""
    if task.kind == "retrieval":
        return score_retrieval(directory)
    rows = read_rows(directory, "test")
    match task.kind:
        case "similarity":
            first, second = (embed(get_column(rows, name)) for name in ("sentence1", "sentence2"))
            return float(spearmanr((first * second).sum(1), get_column(rows, "score")).statistic)
        case "aspects":
            first_aspect, other = task.aspects
            aspect_pairs = [(first_aspect, other), (other, first_aspect)]
            return float(
                hmean([compute_aspect_score(rows, a, b, task.aspects[a]) for a, b in aspect_pairs])
            )
        case "reranking":
            return float(np.mean([score_reranking(row) for row in rows]))
        case "clustering":
            labels = get_column(rows, "label")
            k_means = KMeans(len(set(labels)), n_init=10, random_state=0)
            return float(
                v_measure_score(labels, k_means.fit_predict(embed(get_column(rows, "text"))))
            )
    return score_classification(read_rows(directory, "train"), rows)
