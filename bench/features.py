"""Times each interface on the same texts, and each command against `embed` on the same rows.

Inference on a real model dominates all overhead, so the large inputs use a tiny random model.
"""

import argparse
import json
import os
import random
import runpy
import subprocess
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import forevec
from engines import BENCH_DIRECTORY, Engine
from measurements import record_table
from serving import serve
from soak import check_status
from workloads import Call, read_rows

EXECUTABLE_PATH = BENCH_DIRECTORY.parent / "build" / "forevec"
ROUND_COUNT = 3
INSTRUCTION = "What went wrong?"
METHODS = ("aligned-wva-paper", "wva", "va", "mean", "last", "echo", "meta-eol")

type Row = dict[str, str]


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_forevec(directory: Path, *cli_arguments: str) -> None:
    process = subprocess.run(
        [EXECUTABLE_PATH, *cli_arguments], cwd=directory, capture_output=True, text=True
    )
    if process.returncode != 0:
        raise SystemExit(process.stderr)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def record_times(title: str, method: str, columns: dict[str, dict[str, float]]) -> None:
    rows = [
        {"": name} | {column: f"{seconds[name]:.3g} s" for column, seconds in columns.items()}
        for name in next(iter(columns.values()))
    ]
    record_table(title, method, rows)


def time_interfaces(model: Path, texts: list[str], directory: Path) -> dict[str, float]:
    embedder = forevec.Embedder(model, precision="int8")
    options = [f"--model={model}", "--precision=int8"]
    write_rows(directory / "texts.jsonl", ({"text": text} for text in texts))
    # OpenAI's client requests base64, and its limit is 2,048 texts per request.
    bodies = [
        {"input": texts[start_index : start_index + 2048], "encoding_format": "base64"}
        for start_index in range(0, len(texts), 2048)
    ]
    with (
        Engine("forevec", "int8").start(model, thread_count=0) as worker,
        serve(EXECUTABLE_PATH, *options) as server,
    ):

        def post_requests() -> None:
            for body in bodies:
                check_status(server.post("/v1/embeddings", body), 200)

        command = partial(
            run_forevec, directory, "embed", "texts.jsonl", "-o", "vectors.npy", *options
        )
        timers: dict[str, Callable[[], float]] = {
            "C++": lambda: worker.run([Call(texts, method="aligned-wva")], {}).seconds,
            "Python": partial(measure_seconds, partial(embedder.encode, texts)),
            "HTTP": partial(measure_seconds, post_requests),
            "command line, including startup": partial(measure_seconds, command),
        }

        rounds = [[timer() for timer in timers.values()] for _ in range(1 + ROUND_COUNT)]
    return {name: median(times[i] for times in rounds[1:]) for i, name in enumerate(timers)}


def time_commands(model: Path, rows: list[Row], directory: Path) -> dict[str, float]:
    write_rows(directory / "rows.jsonl", rows)
    write_rows(directory / "one.jsonl", rows[:1])
    embed = "embed rows.jsonl -o vectors.npy"
    commands = {
        "`embed`": embed,
        **{f"`--method {method}`": f"{embed} --method {method}" for method in METHODS},
        **{
            f"`--precision {precision_name}`": f"{embed} --precision {precision_name}"
            for precision_name in ("bf16", "f32")
        },
        "`embed -i`": f"{embed} -i INSTRUCTION",
        "`embed -i --answers 3`": "embed rows.jsonl -i INSTRUCTION --answers 3 -o vectors.jsonl",
        "`embed -o vectors.parquet`": "embed rows.jsonl -o vectors.parquet",
        "`eval`": "eval rows.jsonl",
        "`tune`": f"tune rows.jsonl -o tuned-{len(rows)}",
        "`cluster -i`": "cluster rows.jsonl -i INSTRUCTION -o report.html",
        "`classify -i`": "classify rows.jsonl -i INSTRUCTION --label card --label fee -o tags.xlsx",
        "`dedupe`": "dedupe rows.jsonl -o distinct.csv",
        "`index`": f"index rows.jsonl --db {len(rows)}.db",
        "`search`": f"search INSTRUCTION --db {len(rows)}.db",
        "`inspect`": "inspect --text INSTRUCTION -o page.html",
    }

    def run_command(command: str) -> None:
        cli_arguments = [
            INSTRUCTION if argument == "INSTRUCTION" else argument for argument in command.split()
        ]
        run_forevec(directory, *cli_arguments, f"--model={model}")

    for option in ("", "--precision bf16", "--precision f32"):  # Prepares the weights.
        run_command(f"embed one.jsonl -o vectors.npy -i INSTRUCTION {option}")
    return {
        name: measure_seconds(partial(run_command, command)) for name, command in commands.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench features", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a directory with banking77")
    add("--model", type=Path, default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--small", type=int, default=60, help="rows for that model (60)")
    add("--large", type=int, default=10_000, help="rows for the tiny model (10,000)")
    arguments = parser.parse_args()

    rows = read_rows(arguments.data / "banking77" / "train.jsonl")
    generator = random.Random(0)
    labels = generator.sample(sorted({row["label"] for row in rows}), 5)
    small_sample = generator.sample(
        [row for row in rows if row["label"] in labels], arguments.small
    )
    large_sample = [
        row | {"text": f"{number}. {row['text']}"}
        for number, row in enumerate(generator.choices(rows, k=arguments.large))
    ]
    with TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["FOREVEC_CACHE"] = name  # Isolates the embedding cache of `cluster`.
        (directory / "tiny").mkdir()
        tiny_model = runpy.run_path(str(BENCH_DIRECTORY.parent / "tests/python/tiny.py"))[
            "write_tiny_model"
        ](directory / "tiny")
        cases = {
            "1 row": (arguments.model, small_sample[:1]),
            f"{len(small_sample):,} rows": (arguments.model, small_sample),
            f"{len(large_sample):,} rows, tiny model": (tiny_model, large_sample),
        }

        conditions = f"Banking77's rows (Casanueva et al. 2020) on {arguments.model.name}."
        record_times(
            "Interfaces",
            f"{conditions} Medians of {ROUND_COUNT} rounds, with `aligned-wva`.",
            {
                title: time_interfaces(model, [row["text"] for row in case], directory)
                for title, (model, case) in cases.items()
            },
        )
        del cases["1 row"]
        record_times(
            "Commands",
            f"{conditions} One run each, including startup.",
            {title: time_commands(*case, directory) for title, case in cases.items()},
        )


if __name__ == "__main__":
    main()
