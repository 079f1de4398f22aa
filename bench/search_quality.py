"""Scores search on public collections. Rankings are cached, so an interrupted run resumes."""

import csv
import gzip
import json
import os
import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from measurements import TableRow, record_table
from search_client import BUILD_DIRECTORY, Hits, get_ids, make_parser, open_warm_index, run_forevec

BASELINE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
COLLECTIONS = ("cranfield", "scifact", "nfcorpus")
FACETS = {
    "background": "What problem does the paper address?",
    "method": "What method does the paper use?",
    "result": "What does the paper find?",
}
TWEET_INSTRUCTIONS = {
    "sentiment": "How does the customer feel?",
    "airline": "Which airline is the tweet about?",
}
THRESHOLDS = {"hybrid": (False, 0.35), "--reranker": (True, 0.001)}
COLLECTIONS_METHOD = "nDCG@10 on the test queries. Intervals are 95%."
QUESTIONS_METHOD = "`--passages -k 3`, on the model-written `bench/search_questions.json`."
TWEETS_METHOD = "The share of the ten rows from `--like` that have the row's own label."

Rankings = dict[str, list[str]]


def read_records(path: Path) -> list[dict[str, Any]]:
    gzip_path = path.with_name(path.name + ".gz")
    with path.open() if path.exists() else gzip.open(gzip_path, "rt") as lines:
        return [json.loads(line) for line in lines]


def get_record_text(record: dict[str, str]) -> str:
    return " ".join(filter(None, [record.get("title"), record["text"]]))


@dataclass
class Collection:
    documents: dict[str, str]
    queries: dict[str, dict[str, str]]
    grades: dict[str, dict[str, int]]
    is_pooled: bool  # Only a query's judged documents are ranked.

    @staticmethod
    def read(directory: Path) -> "Collection":
        grades: dict[str, dict[str, int]] = {}
        with (directory / "qrels" / "test.tsv").open() as file:
            for row in csv.DictReader(file, delimiter="\t"):
                grades.setdefault(row["query-id"], {})[row["corpus-id"]] = int(row["score"])
        documents = {
            row["_id"]: get_record_text(row) for row in read_records(directory / "corpus.jsonl")
        }
        queries = {row["_id"]: row for row in read_records(directory / "queries.jsonl")}
        is_pooled = all("facet" in query for query in queries.values())
        return Collection(documents, queries, grades, is_pooled).filter_documents(documents)

    def filter_documents(self, keys: Iterable[str]) -> "Collection":
        """Returns the documents in `keys` and the queries that still have a relevant document."""
        documents = {key: self.documents[key] for key in keys}
        grades = {
            query: {key: grade for key, grade in query_grades.items() if key in documents}
            for query, query_grades in self.grades.items()
        }
        grades = {
            query: query_grades
            for query, query_grades in grades.items()
            if any(query_grades.values())
        }
        return Collection(
            documents, {key: self.queries[key] for key in grades}, grades, self.is_pooled
        )

    def sample_documents(self, size: int) -> "Collection":
        """Samples random documents, or the complete candidate pools of random queries."""
        keys = list(self.grades if self.is_pooled else self.documents)
        random.Random(0).shuffle(keys)
        if not self.is_pooled:
            return self.filter_documents(keys[:size])
        grades: dict[str, dict[str, int]] = {}
        for query in keys:
            if sum(map(len, grades.values())) < size:
                grades[query] = self.grades[query]
        keys = sorted({key for query_grades in grades.values() for key in query_grades})
        return Collection(self.documents, self.queries, grades, True).filter_documents(keys)

    def compute_ndcg(self, rankings: Rankings) -> list[float]:
        """Returns nDCG@10 with linear gain for each query."""

        def compute_dcg(grades: list[int]) -> float:
            return float(sum(grade / np.log2(rank + 2) for rank, grade in enumerate(grades[:10])))

        return [
            compute_dcg(
                [
                    query_grades.get(key, 0)
                    for key in rankings[query]
                    if key in query_grades or not self.is_pooled
                ]
            )
            / compute_dcg(sorted(query_grades.values(), reverse=True))
            for query, query_grades in self.grades.items()
        ]


def rank_with_baseline(documents: dict[str, str], queries: dict[str, str], count: int) -> Rankings:
    from sentence_transformers import SentenceTransformer  # A slow import.

    encode = partial(SentenceTransformer(BASELINE_MODEL).encode, normalize_embeddings=True)
    scores = encode(list(queries.values())) @ encode(list(documents.values())).T
    keys = np.array(list(documents))
    return dict(zip(queries, keys[np.argsort(-scores)[:, :count]].tolist(), strict=True))


@dataclass
class Run:
    """One task's index and rankings, cached on disk."""

    directory: Path
    documents: dict[str, str]
    instructions: list[str]
    options: list[str]
    threads: int

    def get_or_compute(self, name: str, rank: Callable[[], Rankings]) -> Rankings:
        path = self.directory / f"{name}.json"
        if not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(".tmp")
            temporary_path.write_text(json.dumps(rank()))
            temporary_path.rename(path)
        rankings: Rankings = json.loads(path.read_text())
        return rankings

    def rank_with_forevec(
        self, name: str, requests: Mapping[str, Mapping[str, object]]
    ) -> Rankings:
        def compute_rankings() -> Rankings:
            rows, index = self.directory / "rows.jsonl", self.directory / "index.db"
            lines = (json.dumps({"id": key, "text": text}) for key, text in self.documents.items())
            rows.write_text("\n".join(lines))
            aspects = [f"--instruction={instruction}" for instruction in self.instructions]
            run_forevec("index", rows, "--db", index, *aspects, *self.options)
            with open_warm_index(index, self.threads) as search:
                return {key: get_ids(search(**request)[1][0]) for key, request in requests.items()}

        return self.get_or_compute(name, compute_rankings)

    def get_baseline_rankings(self, queries: dict[str, str], count: int) -> Rankings:
        return self.get_or_compute(
            "baseline", lambda: rank_with_baseline(self.documents, queries, count)
        )


def score_reranker(collection: Collection, run: Run, query_count: int) -> dict[str, str]:
    """The gain over the hybrid search, on a seeded sample of the queries."""
    keys = random.Random(0).sample(list(collection.grades), len(collection.grades))[:query_count]
    if not keys:
        return {}
    sample = replace(collection, grades={key: collection.grades[key] for key in keys})
    requests = {
        key: {"query": get_record_text(collection.queries[key]), "rerank": True} for key in keys
    }
    reranked = sample.compute_ndcg(run.rank_with_forevec(f"reranked-{len(keys)}", requests))
    gains = 100 * np.subtract(reranked, sample.compute_ndcg(run.rank_with_forevec("hybrid", {})))
    interval = 1.96 * gains.std() / len(gains) ** 0.5
    return {
        "reranked queries": str(len(keys)),
        "reranker's gain": f"{gains.mean():+.1f} ± {interval:.1f}",
    }


def score_questions(
    directory: Path, index: Path, options: list[str], threads: int
) -> list[TableRow]:
    """How often the top three passages answer a question, with and without the threshold."""
    cases = json.loads(Path(__file__).with_name("search_questions.json").read_text())
    index.parent.mkdir(parents=True, exist_ok=True)
    run_forevec("index", directory, "--db", index, *options)

    def has_answer(hits: Hits, answer: str) -> bool:
        return any(answer in " ".join(hit["text"].split()) for hit in hits)

    rows: list[TableRow] = []
    with open_warm_index(index, threads) as search:
        for name, (rerank, threshold) in THRESHOLDS.items():
            for min_score in (None, threshold):
                find_hits = partial(search, passages=True, k=3, rerank=rerank, min_score=min_score)
                _, answers = find_hits(queries=[case["query"] for case in cases["questions"]])
                _, off_topic = find_hits(queries=cases["off_topic"])
                expected = [case["answer"] for case in cases["questions"]]
                answered_count = sum(map(has_answer, answers, expected))
                rows.append(
                    {
                        "Search": f"`{name}`",
                        "`--min-score`": str(min_score or "none"),
                        f"Answered, of {len(answers)}": str(answered_count),
                        f"Off-topic without a hit, of {len(off_topic)}": str(off_topic.count([])),
                    }
                )
    return rows


def score_collection(
    collection: Collection, run: Run, with_baseline: bool, reranked_count: int
) -> dict[str, str]:
    texts = {key: get_record_text(query) for key, query in collection.queries.items()}
    count = len(collection.documents) if collection.is_pooled else 10
    scores = {}
    for mode in ("keyword", "dense", "hybrid"):
        requests = {key: {"query": text, "mode": mode, "k": count} for key, text in texts.items()}
        scores[mode] = collection.compute_ndcg(run.rank_with_forevec(mode, requests))
    if collection.is_pooled:
        for key, query in collection.queries.items():
            requests[key] |= {"mode": "dense", "instruction": FACETS[query["facet"]]}
        scores["dense by facet"] = collection.compute_ndcg(run.rank_with_forevec("facet", requests))
    if with_baseline:
        scores["all-MiniLM-L6-v2"] = collection.compute_ndcg(
            run.get_baseline_rankings(texts, count)
        )

    gains = 100 * np.subtract(scores["hybrid"], scores["keyword"])
    reranking = {} if collection.is_pooled else score_reranker(collection, run, reranked_count)
    return {
        "documents": f"{len(collection.documents):,}",
        "queries": str(len(texts)),
        **{name: f"{100 * np.mean(ndcgs):.1f}" for name, ndcgs in scores.items()},
        "hybrid - keyword": f"{gains.mean():+.1f} ± {1.96 * gains.std() / len(gains) ** 0.5:.1f}",
    } | reranking


def score_similar_rows(
    labels: dict[str, dict[str, str]], run: Run, with_baseline: bool
) -> list[TableRow]:
    rankings = {}
    for name, instruction in ({"plain": ""} | TWEET_INSTRUCTIONS).items():
        request = {"mode": "dense", "instruction": instruction}
        requests = {key: {"like": key, **request} for key in labels}
        rankings[instruction or "no instruction"] = run.rank_with_forevec(name, requests)
    if with_baseline:
        rankings["all-MiniLM-L6-v2"] = run.get_baseline_rankings(run.documents, 11)

    def compute_precision(ranking: Rankings, label: str) -> float:
        neighbors = {key: [hit for hit in hits if hit != key][:10] for key, hits in ranking.items()}
        label_matches = [
            labels[hit][label] == labels[key][label] for key in labels for hit in neighbors[key]
        ]
        return 100 * float(np.mean(label_matches))

    return [
        {"Instruction": name}
        | {f"Same {key}": f"{compute_precision(ranking, key):.1f}%" for key in TWEET_INSTRUCTIONS}
        for name, ranking in rankings.items()
    ]


def main() -> None:
    tasks = [*COLLECTIONS, "csfcube", "tweets", "docs"]
    data = os.environ.get("FOREVEC_DATA")
    parser = make_parser("search-quality", __doc__)
    add = parser.add_argument
    add("--data", type=Path, default=data, required=not data, help="a directory with the tasks")
    add("--task", action="append", choices=tasks, help="repeatable (all)")
    add("--sample", type=int, help="about this many documents of each collection (all)")
    add("--model", help="(forevec's default)")
    add("--reranked", type=int, default=100, help="queries of each collection to rerank (100)")
    add(
        "--docs",
        type=Path,
        default=BUILD_DIRECTORY.parent / "docs",
        help="for the task docs (docs/)",
    )
    add("--no-peer", action="store_true", help=f"leave out {BASELINE_MODEL}")
    arguments = parser.parse_args()
    model = [f"--model={arguments.model}"] if arguments.model else []
    work_directory = (
        arguments.work / run_forevec("info", "-m", arguments.model or BASELINE_MODEL)["fingerprint"]
    )
    options = [*model, f"--threads={arguments.threads}"]

    def create_run(task: str, documents: dict[str, str], instructions: Iterable[str]) -> Run:
        directory = work_directory / f"{task}-{len(documents)}"
        return Run(directory, documents, list(instructions), options, arguments.threads)

    model_name = Path(arguments.model).name if arguments.model else "default models"
    rows, collection_names = [], []
    for task in arguments.task or tasks:
        if task == "docs":
            table = score_questions(
                arguments.docs, work_directory / "docs.db", options, arguments.threads
            )
            record_table(f"Questions about the docs, {model_name}", QUESTIONS_METHOD, table)
            continue
        if task == "tweets":
            tweets = read_records(arguments.data / "aspects" / "tweets" / "test.jsonl")
            texts = {str(row): tweet["text"] for row, tweet in enumerate(tweets)}
            labels = {str(row): tweet["labels"] for row, tweet in enumerate(tweets)}
            run = create_run(task, texts, TWEET_INSTRUCTIONS.values())
            table = score_similar_rows(labels, run, not arguments.no_peer)
            record_table(f"Similar tweets, {model_name}", TWEETS_METHOD, table)
            continue
        collection = Collection.read(arguments.data / task)
        if arguments.sample:
            collection = collection.sample_documents(arguments.sample)
        run = create_run(
            task, collection.documents, FACETS.values() if collection.is_pooled else []
        )
        scores = score_collection(collection, run, not arguments.no_peer, arguments.reranked)
        rows.append({"collection": task} | scores)
        collection_names.append(task)
    if rows:
        size = f"samples of about {arguments.sample:,}" if arguments.sample else "all"
        title = f"{', '.join(collection_names)} ({size} documents), {model_name}"
        record_table(title, COLLECTIONS_METHOD, rows)


if __name__ == "__main__":
    main()
