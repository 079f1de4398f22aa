"""Times the engines on each workload in interleaved runs, and prints one table per workload."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median

import numpy as np

from engines import Engine, compute_digest, get_cache_directory, measure_gemm_seconds
from measurements import TableRow, print_table
from worker import Result, Settings, Worker
from workloads import WARM_UP, Call

MEAN_COSINE_THRESHOLD = 0.999
LATENCY_WORKLOADS = ("query", "start")
REFERENCE = Engine("sentence-transformers", "f32")


@dataclass
class EngineMeasurements:
    """One engine's runs of one workload."""

    engine: Engine
    settings: Settings
    results: list[Result] = field(default_factory=list)
    peak_memory: int | None = None

    @property
    def seconds(self) -> float:
        return median(result.seconds for result in self.results)


def find_best_settings(
    engine: Engine, tokens: Sequence[int], measure_seconds: Callable[[Settings], float]
) -> Settings:
    """Increases the batch size from about 256 tokens while faster, then tries another mode."""
    batch_size = min(len(tokens), max(1, round(256 / mean(tokens))))
    best = engine.make_settings(batch_size, max(tokens))
    best_seconds = measure_seconds(best)  # Also a warm-up run of the workload.
    while engine.is_baseline and batch_size < len(tokens):
        batch_size = min(3 * batch_size, len(tokens))
        larger_settings = engine.make_settings(batch_size, max(tokens))
        if (seconds := measure_seconds(larger_settings)) >= best_seconds:
            break
        best, best_seconds = larger_settings, seconds
    alternative_settings = engine.get_alternative_settings(best, len(tokens))
    return (
        alternative_settings
        if alternative_settings and measure_seconds(alternative_settings) < best_seconds
        else best
    )


def run_warm(worker: Worker, calls: list[Call], settings: Settings) -> Result:
    worker.run([WARM_UP], settings)
    return worker.run(calls, settings)


@dataclass
class Comparison:
    model: Path
    engines: list[Engine]
    thread_count: int
    round_count: int

    def run(self, workloads: dict[str, list[Call]]) -> dict[str, list[TableRow]]:
        """Prints and returns each workload's table."""
        references = self.get_references(workloads)
        tables = {}
        with ExitStack() as stack:
            workers = {}
            for engine in self.engines:
                print(f"Loading {engine}", file=sys.stderr)
                workers[engine] = stack.enter_context(engine.start(self.model, self.thread_count))
                workers[engine].run([WARM_UP], engine.make_settings())
            for name, calls in workloads.items():
                print(f"Timing {name}", file=sys.stderr)
                entries = self.measure(name, calls, references[name], workers)
                gemm_seconds = None
                if name in ("passages", "long"):  # Other workloads share prompt prefixes.
                    gemm_seconds = measure_gemm_seconds(
                        self.model, self.thread_count, sum(references[name].tokens)
                    )
                tables[name] = report_workload(name, entries, references[name], gemm_seconds)
        return tables

    def get_references(self, workloads: dict[str, list[Call]]) -> dict[str, Result]:
        """Returns PyTorch's f32 vectors, computed with batch size 1 to avoid padding."""
        directory = get_cache_directory(self.model)
        files = {
            name: directory / f"{compute_digest(calls)}.json" for name, calls in workloads.items()
        }
        if missing_names := [name for name in workloads if not files[name].exists()]:
            print("Computing the reference vectors", file=sys.stderr)
            with REFERENCE.start(self.model, self.thread_count) as worker:
                for name in missing_names:
                    result = worker.run(workloads[name], REFERENCE.make_settings())
                    temporary_path = files[name].with_suffix(".tmp")
                    temporary_path.write_text(json.dumps([result.tokens, result.vectors.tolist()]))
                    temporary_path.rename(files[name])
        cached_results = {name: json.loads(file.read_text()) for name, file in files.items()}
        return {
            name: Result(0, tokens, np.array(rows))
            for name, (tokens, rows) in cached_results.items()
        }

    def measure(
        self, name: str, calls: list[Call], reference: Result, workers: dict[Engine, Worker]
    ) -> list[EngineMeasurements]:
        def tune_settings(engine: Engine) -> Settings:
            return find_best_settings(
                engine,
                sorted(reference.tokens, reverse=True)[: len(calls[0].prompts())],
                lambda settings: run_warm(workers[engine], calls, settings).seconds,
            )

        entries = [EngineMeasurements(engine, tune_settings(engine)) for engine in self.engines]
        for round_index in range(self.round_count):
            for entry in entries[::-1] if round_index % 2 else entries:
                if name == "start":
                    result = self.run_cold_start(entry, calls)[0]
                else:
                    result = run_warm(workers[entry.engine], calls, entry.settings)
                if result.tokens != reference.tokens:
                    raise SystemExit(
                        f"{entry.engine} and the reference tokenize {name} differently"
                    )
                entry.results.append(result)
        if name == "passages":
            for entry in entries:
                entry.peak_memory = self.run_cold_start(entry, calls)[1]
        return entries

    def run_cold_start(self, entry: EngineMeasurements, calls: list[Call]) -> tuple[Result, int]:
        """Returns the result of a new process, timed including startup, and its peak memory."""
        with entry.engine.start(self.model, self.thread_count) as worker:
            result = worker.run(calls, entry.settings)
            return replace(result, seconds=time.perf_counter() - worker.start_time), worker.finish()


def report_workload(
    name: str,
    entries: list[EngineMeasurements],
    reference: Result,
    gemm_seconds: float | None = None,
) -> list[TableRow]:
    """Prints and returns one row per engine."""
    prompt_count, token_count = len(reference.tokens), sum(reference.tokens)
    is_latency = name in LATENCY_WORKLOADS

    def format_speed(seconds: float) -> str:
        if is_latency:
            return f"{1000 * seconds / prompt_count:,.2f}"
        return f"{token_count / seconds:,.0f}"

    cosines = {entry.engine: entry.results[-1].compute_cosines(reference) for entry in entries}
    baselines = [entry for entry in entries if entry.engine.is_baseline]
    accurate_baselines = [
        entry for entry in baselines if cosines[entry.engine].mean() >= MEAN_COSINE_THRESHOLD
    ]
    baselines_by_column = {
        "speedup": accurate_baselines,
        "vs bf16": [entry for entry in accurate_baselines if entry.engine.precision == "bf16"],
        "vs any baseline": baselines if len(baselines) > len(accurate_baselines) else [],
    }

    rows: list[TableRow] = []
    for entry in entries:
        times = sorted((result.seconds for result in entry.results), reverse=not is_latency)
        row = {
            "engine": str(entry.engine),
            get_unit(name): format_speed(entry.seconds),
            "range": f"{format_speed(times[0])}-{format_speed(times[-1])}",
        }
        for column, group in baselines_by_column.items():
            if group:
                row[column] = f"{min(other.seconds for other in group) / entry.seconds:.2f}x"
        if gemm_seconds:
            row["of the GEMM bound"] = f"{gemm_seconds / entry.seconds:.0%}"
        row["mean cosine"] = f"{cosines[entry.engine].mean():.5f}"
        row["minimum"] = f"{cosines[entry.engine].min():.5f}"
        if entry.peak_memory:
            row["peak MB"] = f"{entry.peak_memory / 1e6:,.0f}"
        row["settings"] = ", ".join(f"{key} {value}" for key, value in entry.settings.items())
        rows.append(row)
    print(f"{name}: {prompt_count} x {token_count / prompt_count:.0f} tokens\n")
    print_table(rows)
    return rows


def get_unit(workload: str) -> str:
    return "ms" if workload in LATENCY_WORKLOADS else "tokens/s"


def summarize_workloads(tables: dict[str, list[TableRow]]) -> list[TableRow]:
    """Combines the tables of `report_workload` into one with a column per engine."""
    summary: list[TableRow] = []
    for name, rows in tables.items():
        unit = get_unit(name)
        speeds = {row["engine"]: f"{row[unit]} ({row['range']})" for row in rows}
        speedup = {"speedup": rows[0].get("speedup", "")}
        summary.append({"": f"{name}, {unit}"} | speeds | speedup)
    first_name, first_rows = next(iter(tables.items()))
    summary += [
        {"": f"{first_name}, {column}"} | {row["engine"]: row[column] for row in first_rows}
        for column in ("peak MB", "of the GEMM bound", "mean cosine")
        if column in first_rows[0]
    ]
    cosines = {
        rows[0]["engine"]: min((row["mean cosine"] for row in rows), key=float)
        for rows in zip(*tables.values(), strict=True)
    }
    return [*summary, {"": "lowest mean cosine of a workload"} | cosines]


def describe_method(round_count: int) -> str:
    return (
        f"Medians of {round_count} interleaved rounds, with the range. The speedup is the first"
        " engine's, over the fastest baseline with a mean cosine of at least"
        f" {MEAN_COSINE_THRESHOLD}."
    )
