"""Scores each method on eight tasks. Caches each finished cell, so a later run resumes."""

import argparse
import json
import resource
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measurements import TableRow, record_table
from quality_tasks import TASKS, Task, read_rows, write_task

ROOT = Path(__file__).parents[1]
PAPER = "aligned-wva-paper"
DESCRIPTION = (
    "Scores x100 on [eight tasks](quality.md#tasks), in `int8`, on the Instruct models of SmolLM2,"
    " with half the width of the 95% bootstrap interval. `ms` is the CPU time of an STS-B sentence"
    " in a batch of 32. Rows marked † use samples in the first three tasks."
)

# The methods of a group share a forward pass or a prompt prefix.
MethodGroup = tuple[str, ...]
DEFAULT = ("aligned-wva",)
ONE_WORD = (PAPER, "wva", "last")
PLAIN = ("va", "mean")
EXPENSIVE_METHODS = ("echo", "meta-eol")

SIMILARITY, ASPECTS, OTHERS = TASKS[:1], TASKS[1:3], TASKS[3:]
MAIN = SIMILARITY + ASPECTS


@dataclass(frozen=True)
class Run:
    """One call of `forevec eval`."""

    model: str
    methods: MethodGroup
    task: Task
    is_full_set: bool = False
    precision: str = "int8"


def plan_runs() -> list[Run]:
    """Returns the runs in priority order."""

    def make_runs(
        model: str, groups: list[MethodGroup], tasks: list[Task], is_full_set: bool = False
    ) -> list[Run]:
        return [Run(model, group, task, is_full_set) for group in groups for task in tasks]

    return [
        *make_runs("360M", [DEFAULT, ONE_WORD], MAIN, is_full_set=True),
        *make_runs("135M", [ONE_WORD], MAIN, is_full_set=True),
        *make_runs("135M", [PLAIN], SIMILARITY, is_full_set=True),
        *make_runs("360M", [PLAIN], SIMILARITY, is_full_set=True),
        *make_runs("360M", [(PAPER, *EXPENSIVE_METHODS)], MAIN),
        Run("360M", (PAPER,), SIMILARITY[0], precision="f32"),
        *make_runs("360M", [PLAIN], ASPECTS),
        *make_runs("360M", [DEFAULT, PLAIN], OTHERS),
        *make_runs("135M", [DEFAULT], MAIN, is_full_set=True),
        *make_runs("1.7B", [DEFAULT], MAIN),
        *make_runs("1.7B", [ONE_WORD, PLAIN], SIMILARITY),
        *make_runs("135M", [DEFAULT, PLAIN], OTHERS),
    ]


class QualityBenchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def get_or_compute(self, name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        path = self.options.cells / f"{name}.json"
        if not path.exists():
            if self.options.only_kept:
                return None
            path.write_text(json.dumps(compute(*arguments)))
        return json.loads(path.read_text())

    def get_task_directory(self, task: Task, is_full_set: bool) -> Path:
        return Path(self.options.cells, f"{task.title}-{'all' if is_full_set else task.size}")

    def run_forevec(self, model: str, precision: str, *arguments: str | Path) -> str:
        options = ["-m", f"HuggingFaceTB/SmolLM2-{model}-Instruct", "--precision", precision]
        if self.options.threads:
            options += ["--threads", self.options.threads]
        return subprocess.check_output([self.options.program, *arguments, *options], text=True)

    def evaluate(self, run: Run) -> Any:
        directory = self.get_task_directory(run.task, run.is_full_set)
        options = [f"--method={method}" for method in run.methods]
        options += [f"--aspect={name}={text}" for name, text in run.task.aspects.items()]
        return self.get_or_compute(
            "_".join([run.model, run.precision, directory.name, *run.methods]),
            lambda: json.loads(
                self.run_forevec(run.model, run.precision, "eval", directory, "--json", *options)
            ),
        )

    def measure_cost(self, method: str) -> float:
        """Returns CPU milliseconds per sentence on the 360M model, batched, without startup."""
        rows = read_rows(self.get_task_directory(TASKS[0], False), "test")[:33]
        texts = [f"--text={row['sentence1']}" for row in rows]

        def measure_cpu_seconds(text_options: list[str]) -> float:
            start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            self.run_forevec("360M", "int8", "embed", "--method", method, *text_options)
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds

        return (
            1000 * (measure_cpu_seconds(texts) - measure_cpu_seconds(texts[:1])) / (len(texts) - 1)
        )

    def score_baseline(self, task: Task, is_full_set: bool) -> float:
        import quality_baseline  # A slow import, unnecessary if all cells are cached.

        return 100 * quality_baseline.score_task(task, self.get_task_directory(task, is_full_set))


def compute_rows(bench: QualityBenchmark, runs: list[Run]) -> list[TableRow]:
    """A row's first three columns use either full test sets or samples, never both."""
    rows: dict[tuple[str, str, bool], dict[str, str]] = {}
    for run in runs:
        for result in bench.evaluate(run) or []:
            method = result["method"] + ("" if run.precision == "int8" else f", {run.precision}")
            model = "" if method == "bm25" else run.model
            low, high = result["interval"]
            row = rows.setdefault((model, method, run.task in MAIN and not run.is_full_set), {})
            row[run.task.title] = f"{result['score']:.1f} ±{(high - low) / 2:.0f}"
    for task, is_sampled in [(task, False) for task in TASKS] + [(task, True) for task in MAIN]:
        is_full_set = task in MAIN and not is_sampled
        name = f"baseline_{bench.get_task_directory(task, is_full_set).name}"
        if (
            score := bench.get_or_compute(name, bench.score_baseline, task, is_full_set)
        ) is not None:
            rows.setdefault(("", "all-MiniLM-L6-v2", is_sampled), {})[task.title] = f"{score:.1f}"

    table_rows: list[TableRow] = []
    order = ["360M", "135M", "1.7B", ""]
    for model, method, is_sampled in sorted(rows, key=lambda key: (key[2], order.index(key[0]))):
        is_timed = model == "360M" and "," not in method
        milliseconds = is_timed and bench.get_or_compute(
            f"cost_{method}", bench.measure_cost, method
        )
        table_rows.append(
            {
                "Model": model,
                "Method": f"`{method}`{' †' if is_sampled else ''}",
                "ms": f"{milliseconds:.0f}" if milliseconds else "",
            }
            | {task.title: rows[model, method, is_sampled].get(task.title, "") for task in TASKS}
        )
    return table_rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench methods", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the data sets")
    parser.add_argument("--program", type=Path, default=ROOT / "build/forevec")
    parser.add_argument("--cells", type=Path, default=ROOT / "build/quality")
    parser.add_argument("--only-kept", action="store_true", help="print only the cached cells")
    parser.add_argument("--threads", help="for each run")
    options = parser.parse_args()

    bench, runs = QualityBenchmark(options), plan_runs()
    for task in TASKS:
        write_task(task, options.data, bench.get_task_directory(task, False), task.size)
    for task in MAIN:
        write_task(task, options.data, bench.get_task_directory(task, True), None)
    record_table("Methods by task", DESCRIPTION, compute_rows(bench, runs))


if __name__ == "__main__":
    main()
