"""Trains and scores variants of the training objectives.

Rerun it to resume after an interruption: finished rows are cached in the --work directory.
"""

import argparse
import gzip
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from measurements import record_table

EXECUTABLE_PATH = Path(__file__).resolve().parents[1] / "build" / "forevec"
LONG_OUTPUT_WORDS = 8
ASPECTS = (
    "--aspect=food=How was the food?",
    "--aspect=service=How was the service?",
    "--aspect=sentiment=How does the customer feel?",
    "--aspect=airline=Which airline is the tweet about?",
)


@dataclass(frozen=True)
class Row:
    label: str
    run: str = ""  # The name of a training run; none for the untrained model.
    options: str = ""  # Options for `forevec eval`.


@dataclass(frozen=True)
class Table:
    title: str
    tasks: tuple[str, ...]
    rows: dict[str, Row]
    options: tuple[str, ...] = ()


SCIFACT = "contrastive scifact --method va --negatives 0 --row-tokens 128"

# Each run's objective, data and options.
RUNS = {
    "answer": "answer qa",
    "mse": "instemb qa --answer-weight 0",
    "mse-seed-1": "instemb qa --answer-weight 0 --seed 1",
    "kl": "instemb qa --answer-weight 0 --distill kl",
    "no-view-2": "instemb qa --answer-weight 0 --views 1,3,4",
    "no-view-3": "instemb qa --answer-weight 0 --views 1,2,4",
    "no-view-4": "instemb qa --answer-weight 0 --views 1,2,3",
    "long-1": "instemb long-outputs --answer-weight 0 --look-ahead 1",
    "long-8": "instemb long-outputs --answer-weight 0 --look-ahead 8",
    "scifact": f"{SCIFACT} --epochs 1",
    "scifact-64": f"{SCIFACT} --limit 64 --modules values --epochs 10",
}

TABLES = (
    Table(
        "InstEmb",
        ("stsb", "aspects/reviews", "aspects/tweets"),
        {
            "untrained": Row("untrained, `aligned-wva`", options="--method aligned-wva"),
            "answer": Row("`answer`", "answer"),
            "mse": Row("`instemb`, MSE", "mse"),
            "mse-seed-1": Row("the same, with another seed", "mse-seed-1"),
            "kl": Row("KL", "kl"),
            **{f"no-view-{n}": Row(f"without view {n}", f"no-view-{n}") for n in (2, 3, 4)},
            **{f"long-{n}": Row(f"L = {n}, on long outputs", f"long-{n}") for n in (1, 8)},
            **{
                pooling: Row(f"MSE, read at `{pooling}`", "mse", f"--positions {pooling}")
                for pooling in ("anchor", "look-ahead", "anchor-and-look-ahead")
            },
        },
        ASPECTS,
    ),
    Table(
        "Contrastive tuning",
        ("scifact",),
        {
            "scifact-untrained": Row("untrained, `va`", options="--method va"),
            "scifact": Row("`contrastive`, one epoch of the train split", "scifact"),
            "scifact-64": Row("ten epochs of 64 examples, value projections only", "scifact-64"),
        },
        ("--max-tokens=128", "--overflow=cut"),
    ),
)


class AblationStudy:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.data: Path = arguments.data
        # Separate settings use separate cache directories.
        name = f"{Path(arguments.model).name}-{arguments.steps}-steps-of-{arguments.batch_size}"
        self.work_directory: Path = arguments.work / name
        self.work_directory.mkdir(parents=True, exist_ok=True)

    def run_forevec(self, *cli_arguments: str | Path) -> str:
        command = [self.arguments.program, *cli_arguments]
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if process.returncode != 0:
            raise SystemExit(process.returncode)
        return process.stdout

    def write_long_outputs(self) -> Path:
        path = self.work_directory / "long-outputs.jsonl"
        with gzip.open(self.data / "qa" / "train.jsonl.gz", "rt", encoding="utf-8") as lines:
            long_lines = [
                line
                for line in lines
                if len(json.loads(line)["output"].split()) >= LONG_OUTPUT_WORDS
            ]
        path.write_text("".join(long_lines), encoding="utf-8")
        return path

    def train_if_missing(self, run: str) -> Path:
        directory = self.work_directory / run
        if not directory.exists():
            objective, data, *options = RUNS[run].split()
            if "--epochs" not in options:
                options += ["--steps", str(self.arguments.steps)]
                options += ["--batch-size", str(self.arguments.batch_size)]
            rows = self.write_long_outputs() if data == "long-outputs" else self.data / data
            options += ["-m", self.arguments.model, "--resume"]
            self.run_forevec("train", objective, rows, *options, "-o", directory)
        return directory

    def get_scores(self, table: Table, name: str) -> list[float]:
        row, limit = table.rows[name], self.arguments.limit
        path = self.work_directory / f"{name}-{limit or 'all'}.json"
        if not path.exists():
            print(f"== {row.label}", file=sys.stderr)
            model = self.train_if_missing(row.run) if row.run else self.arguments.model
            options = [*table.options, *row.options.split(), *["--limit", str(limit)] * bool(limit)]
            tasks = [self.data / task for task in table.tasks]
            path.write_text(self.run_forevec("eval", *tasks, "-m", model, *options, "--json"))
        results = json.loads(path.read_text())
        return [result["score"] for result in results if result["method"] != "bm25"]

    def record_scores(self, table: Table, names: list[str]) -> None:
        rows = []
        for name in names:
            scores = zip(table.tasks, self.get_scores(table, name), strict=True)
            cells = {task: f"{score:.1f}" for task, score in scores}
            rows.append({"": table.rows[name].label} | cells)
        arguments = self.arguments
        method = (
            f"{Path(arguments.model).name}. Runs on `qa` have {arguments.steps} steps of"
            f" {arguments.batch_size} rows. Main metrics of `forevec eval`"
            f"{f' with `--limit {arguments.limit}`' if arguments.limit else ''}."
        )
        record_table(table.title, method, rows)


def main() -> None:
    all_row_names = [name for table in TABLES for name in table.rows]
    parser = argparse.ArgumentParser(prog="./dev bench ablations", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a directory with qa, stsb, aspects and scifact")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--steps", type=int, default=100, help="of each run on qa (100)")
    add("--batch-size", type=int, default=24, help="of the same runs (24)")
    add("--row", action="append", choices=all_row_names, help="repeatable (all)")
    add("--limit", type=int, help="score a sample of each task")
    add("--work", type=Path, default=EXECUTABLE_PATH.parent / "ablations", help="(build/ablations)")
    add("--program", type=Path, default=EXECUTABLE_PATH, help="(build/forevec)")
    arguments = parser.parse_args()

    study = AblationStudy(arguments)
    for table in TABLES:
        if names := [name for name in table.rows if name in (arguments.row or all_row_names)]:
            study.record_scores(table, names)


if __name__ == "__main__":
    main()
