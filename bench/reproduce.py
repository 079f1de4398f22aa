"""Runs a paper's public tasks through mteb, and prints its figures beside this project's.

It needs the network for the tasks, and for the papers' models a GPU or many hours. It has been
tested on small local tasks only, and never run at full size.
"""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import mteb

import forevec
from forevec.mteb import MtebEncoder
from measurements import TableRow, record_table

Scores = Mapping[str, Any]


@dataclass(frozen=True)
class Figure:
    """The mean of one score from each task in `tasks`."""

    name: str
    paper: str
    tasks: Mapping[str, Callable[[Scores], float]]


def make_score_readers(*tasks: str) -> dict[str, Callable[[Scores], float]]:
    return dict.fromkeys(tasks, lambda scores: scores["main_score"])


SHARED_TASKS = ("TwentyNewsgroupsClustering", "SciDocsRR", "StackOverflowDupQuestions")
FOLLOWIR = {  # Under the original instruction.
    "Robust04InstructionRetrieval": lambda scores: scores["og"]["map_at_1000"],
    "News21InstructionRetrieval": lambda scores: scores["og"]["ndcg_at_5"],
    "Core17InstructionRetrieval": lambda scores: scores["og"]["map_at_1000"],
}
VA_TASKS = (
    *SHARED_TASKS,
    *("Banking77Classification", "EmotionClassification", "ArguAna", "SciFact", "NFCorpus"),
    *("STS17", "SICK-R", "STSBenchmark", "MedrxivClusteringS2S", "BiorxivClusteringS2S"),
    "SprintDuplicateQuestions",
)
NO_FIGURE = "not confirmed"
VA_MAX_TOKENS = 2048
# The authors' means over VA_TASKS by method and template, for Llama-2-7B and for Qwen3-8B.
VA_MEANS = {
    ("wva", "one-word-va"): "55.96 (Qwen3-8B: 52.25)",
    ("aligned-wva-paper", "one-word-va"): "56.17 (Qwen3-8B: 54.76)",
    ("wva", "future"): "54.02 (Qwen3-8B: 55.95)",
    ("aligned-wva-paper", "future"): "54.55 (Qwen3-8B: 58.21)",
}
FIGURES = {
    "instemb": [
        Figure(
            "generic tasks",
            "62.69 (MSE), 63.39 (KL)",
            make_score_readers("AskUbuntuDupQuestions", *SHARED_TASKS),
        ),
        Figure("FollowIR score", "28.5 (MSE)", FOLLOWIR),
        Figure("FollowIR p-MRR", "15.6 (MSE)", make_score_readers(*FOLLOWIR)),
    ],
    "va": [
        Figure("SciFact nDCG@10", "54.58", make_score_readers("SciFact")),
        Figure("14 MTEB tasks", NO_FIGURE, make_score_readers(*VA_TASKS)),
    ],
}
INSTRUCTION_TASKS_FIGURE = "67.08 (MSE), 65.48 (KL)"
PAPERS_MODEL = {"instemb": "Llama-3-8B-Instruct", "va": "Llama-2-7B"}


def get_english_task(name: str) -> Any:
    return mteb.get_task(
        name, languages=["eng"], exclusive_language_filter=True, eval_splits=["test"]
    )


def make_rows(name: str, paper: str, scores: Mapping[str, float]) -> list[TableRow]:
    """Returns a row for the mean of `scores` and, if there are several, one for each."""
    mean_score = f"{fmean(scores.values()):.2f}" if scores else "not run"
    task_rows = [{"": task, "forevec": f"{score:.2f}"} for task, score in scores.items()]
    mean_row = {"": name, "forevec": mean_score, "paper": paper}
    return [mean_row, *task_rows] if len(scores) > 1 else [mean_row]


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench papers", description=__doc__)
    add = parser.add_argument
    add("paper", choices=FIGURES)
    add("-m", "--model", required=True, help="for instemb, an embedder trained with --preset paper")
    add("--method", help="default: va, or for instemb the embedder's own")
    add("--template", help="default: the method's; the Value Aggregation paper also has future")
    add("--precision")
    add("--device")
    add(
        "--instruction-tasks",
        nargs=3,
        metavar=("STSB", "INTENT_EMOTION", "NYT"),
        help="for instemb: the directories of InBedder's three sets, which mteb lacks",
    )
    return parser.parse_args(arguments)


def main(arguments: Sequence[str]) -> None:
    parsed_arguments = parse_arguments(arguments)
    method = parsed_arguments.method or ("va" if parsed_arguments.paper == "va" else None)
    options = {
        "method": method,
        "precision": parsed_arguments.precision,
        "device": parsed_arguments.device,
    }
    options["template"] = parsed_arguments.template
    embedder = forevec.Embedder(parsed_arguments.model, **options)
    figures = FIGURES[parsed_arguments.paper]
    if parsed_arguments.paper == "va":
        max_tokens = min(VA_MAX_TOKENS, embedder.describe()["context"])
        embedder = embedder.with_recipe(max_tokens=max_tokens, overflow="cut")
        if method != "va":
            mean = VA_MEANS.get(
                (str(method), parsed_arguments.template or "one-word-va"), NO_FIGURE
            )
            figures = [replace(figures[-1], paper=mean)]
    encoder = MtebEncoder(embedder)

    @cache  # mteb also caches results on disk, so an interrupted run resumes.
    def evaluate_task(task: str) -> Scores:
        [result] = mteb.evaluate(encoder, get_english_task(task), co2_tracker=False).task_results
        [scores] = result.scores["test"]
        return dict(scores)

    rows = []
    if parsed_arguments.paper == "instemb":
        directories = parsed_arguments.instruction_tasks
        results = (
            forevec.evaluate(directories, parsed_arguments.model, **options) if directories else []
        )
        scores = {result["task"]: result["score"] for result in results}
        rows += make_rows("instruction tasks", INSTRUCTION_TASKS_FIGURE, scores)
    for figure in figures:
        scores = {
            task: 100 * read_score(evaluate_task(task)) for task, read_score in figure.tasks.items()
        }
        rows += make_rows(figure.name, figure.paper, scores)
    title = filter(None, [Path(parsed_arguments.model).name, method, parsed_arguments.template])
    description = f"Scores x100. The paper's model is {PAPERS_MODEL[parsed_arguments.paper]}."
    print(description, end="\n\n")
    record_table(", ".join(title), description, rows)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except forevec.Error as error:
        sys.exit(f"./dev bench papers: {error}")
