"""Times encoders and cross-encoders on each engine in interleaved runs, and prints the tables."""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from engines import BENCH_DIRECTORY, DRIVER, Engine, get_cache_directory
from measurements import TableRow
from speed import REFERENCE, EngineMeasurements, report_workload
from worker import Settings, Worker
from workloads import Call, Corpus, scale_count

ENCODER_MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
ENCODER_PACKAGES = ("onnxruntime", "openvino", "nncf", "sentence-transformers", "torch")
ENGINES = [
    *(
        Engine(program, precision)
        for program in ("forevec", "onnxruntime", "openvino")
        for precision in ("int8", "f32")
    ),
    REFERENCE,
]


def export_graphs(model: Path) -> Path:
    directory = get_cache_directory(model, ENCODER_PACKAGES) / "encoder"
    if not directory.exists():
        print("Exporting the model for ONNX Runtime and OpenVINO", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            command = [
                sys.executable,
                str(BENCH_DIRECTORY / "encoder_export.py"),
                str(model),
                temporary_directory,
            ]
            subprocess.run(command, stdout=sys.stderr, check=True)
            Path(temporary_directory).rename(directory)
    return directory


def start_worker(engine: Engine, model: Path, thread_count: int) -> Worker:
    arguments = [str(model), engine.precision, str(thread_count)]
    if not engine.is_baseline:
        return Worker(str(engine), [str(DRIVER), *arguments])
    command = [sys.executable, str(BENCH_DIRECTORY / "encoder_baseline.py"), engine.program]
    return Worker(str(engine), [*command, *arguments, str(export_graphs(model))])


def make_workloads(corpus: Corpus, model: Path, scale: float) -> dict[str, list[Call]]:
    """Models wider than MiniLM get fewer texts, so that every run takes about a second."""
    config = json.loads((model / "config.json").read_text())
    scale *= min(1, (384 / config.get("hidden_size", 768)) ** 2)
    passages = corpus.truncate_documents(model, scale_count(16, scale), max_tokens=256)
    if "Classification" in config["architectures"][0]:
        return {"reranking": [Call(passages, method=None, query=corpus.sentences[0])]}
    return {
        "passages": [Call(passages, method=None)],
        "sentences": [Call(corpus.sentences[: scale_count(192, scale)], method=None)],
        "query": [Call([text], method=None) for text in corpus.sentences[: scale_count(40, scale)]],
    }


def choose_settings(engine: Engine, worker: Worker, calls: list[Call]) -> Settings:
    """Returns the fastest of a few batch sizes and, for OpenVINO, of its two modes."""
    texts = calls[0].texts
    batch_sizes = [1] if len(texts) == 1 else [1, 4] if len(texts[0]) > 300 else [8, 32]
    candidates: list[Settings] = [{"batch": size} for size in batch_sizes]
    if engine.program == "openvino":
        hints = ["LATENCY", "THROUGHPUT"] if len(texts) > 1 else ["LATENCY"]
        candidates = [settings | {"hint": hint} for settings in candidates for hint in hints]
    if not engine.is_baseline:
        candidates = [{}]

    def measure_seconds(settings: Settings) -> float:
        worker.run([replace(calls[0], texts=texts[:1])], settings)  # Loads the model.
        return worker.run(calls, settings).seconds

    return min(candidates, key=measure_seconds)


def compare_encoders(
    model: Path, corpus: Corpus, thread_count: int, round_count: int, scale: float
) -> dict[str, list[TableRow]]:
    """Prints and returns each workload's table."""
    tables = {}
    with ExitStack() as stack:
        workers = {
            engine: stack.enter_context(start_worker(engine, model, thread_count))
            for engine in ENGINES
        }
        for name, calls in make_workloads(corpus, model, scale).items():
            entries = [
                EngineMeasurements(engine, choose_settings(engine, worker, calls))
                for engine, worker in workers.items()
            ]
            for round_index in range(round_count):
                for entry in entries[::-1] if round_index % 2 else entries:
                    worker = workers[entry.engine]
                    worker.run([replace(calls[0], texts=calls[0].texts[:1])], entry.settings)
                    entry.results.append(worker.run(calls, entry.settings))
            if name in ("passages", "reranking"):
                for entry in entries:
                    with start_worker(entry.engine, model, thread_count) as worker:
                        worker.run(calls, entry.settings)
                        entry.peak_memory = worker.finish()
            reference = next(entry for entry in entries if entry.engine == REFERENCE).results[-1]
            for entry in entries:
                if entry.results[-1].tokens != reference.tokens:
                    raise SystemExit(
                        f"{entry.engine} and the reference tokenize {name} differently"
                    )
            tables[name] = report_workload(name, entries, reference)
    return tables
