"""InstEmb with LoRA in `forevec train`, and in Transformers and PEFT, on the same batches."""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import batched, cycle, islice
from pathlib import Path

from tokenizers import Tokenizer

from engines import BENCH_DIRECTORY, format_versions
from measurements import record_table
from worker import get_peak_memory
from workloads import INSTRUCTIONS, ONE_WORD, QUESTION, Corpus

EXECUTABLE_PATH = BENCH_DIRECTORY.parent / "build" / "forevec"
BATCH_SIZE = 32
TIMED_STEP_COUNT = 8
MAX_PROMPT_TOKENS = 128
TRAINERS = ("forevec-int8", "forevec-bf16", "forevec-f32", "peft-bf16", "peft-f32")

# Option names of `forevec train`. The baseline reads the same settings.
SETTINGS = {
    "template": QUESTION,
    "output-template": ONE_WORD,
    "batch-size": BATCH_SIZE,
    "answer-weight": 0,
    "look-ahead": 8,
    "rank": 16,
    "alpha": 32,
    "dropout": 0.1,
    "temperature": 0.05,
    "distill-weight": 0.3,
    "learning-rate": 5e-4,
    "look-ahead-rate": 3e-3,
    "clip": 1,
}
# Behavior that is hard-coded in the baseline.
FIXED_SETTINGS = {
    "views": "1,2,3,4",
    "distill": "mse",
    "close-output": "off",
    "eos": "off",
    "restate": 0,
    "order": "file",
    "schedule": "constant",
    "warm-up": 0,
    "validation": 0,
}

type Row = dict[str, str]


def get_default_trainers(has_bf16: bool) -> list[str]:
    """bf16 is slower than f32 on a CPU without bf16 instructions."""
    float_precision = "bf16" if has_bf16 else "f32"
    return ["forevec-int8", f"forevec-{float_precision}", f"peft-{float_precision}"]


def read_rows(data: Path | None, corpus: Corpus) -> list[Row]:
    """Reads the public QA rows or, without `data`, generates synthetic rows of the same form."""
    if data:
        with gzip.open(data / "qa" / "train.jsonl.gz", "rt", encoding="utf-8") as file:
            return [json.loads(line) for line in file]
    return [
        {
            "input": text,
            "instruction": instruction,
            "output": " ".join(text.split()[word_index : word_index + 3]),
        }
        for text in corpus.sentences
        for word_index, instruction in enumerate(INSTRUCTIONS[: len(text.split())])
    ]


def make_length_grouped_batches(
    rows: list[Row], model: Path, count: int
) -> tuple[list[Row], float]:
    """Selects `count` of 50 length-sorted batches, as Transformers' Trainer groups them. Returns
    their rows, after one warm-up batch, and the mean prompt length.
    """
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.no_padding()

    def count_tokens(row: Row) -> int:
        return len(tokenizer.encode(QUESTION.format(text=row["input"], **row)))

    random.Random(0).shuffle(rows)
    short_rows = (row for row in rows if count_tokens(row) <= MAX_PROMPT_TOKENS)
    batches = list(
        batched(sorted(islice(cycle(short_rows), 50 * BATCH_SIZE), key=count_tokens), BATCH_SIZE)
    )
    batch_indices = [(2 * index + 1) * len(batches) // (2 * count) for index in range(count)]
    timed_entries = [row for batch_index in batch_indices for row in batches[batch_index]]
    return [*batches[0], *timed_entries], sum(map(count_tokens, timed_entries)) / len(timed_entries)


@dataclass(frozen=True)
class TrainingResult:
    rate: float  # Examples per second.
    first_loss: float
    peak_memory: int


def run_trainer(command: list[object], log: Path) -> TrainingResult:
    """Runs `command`, which writes one JSON line per step to `log`, with `loss` and `seconds`."""
    with tempfile.TemporaryFile("w+") as stderr_file:
        process = subprocess.Popen([str(argument) for argument in command], stderr=stderr_file)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            stderr_file.seek(0)
            raise SystemExit(stderr_file.read())
    first, *timed_entries = map(json.loads, log.read_text().splitlines())
    seconds = timed_entries[-1]["seconds"] - first["seconds"]
    return TrainingResult(
        BATCH_SIZE * len(timed_entries) / seconds, first["loss"], get_peak_memory(usage)
    )


def compare_training(
    model: Path,
    rows: list[Row],
    trainers: list[str],
    thread_count: int,
    scale: float,
    device: str = "cpu",
    title: str = "InstEmb",
) -> None:
    step_count = max(1, round(TIMED_STEP_COUNT * scale))
    rows, mean_token_count = make_length_grouped_batches(rows, model, step_count)
    runs = {}
    with tempfile.TemporaryDirectory() as name:
        table, output = Path(name) / "rows.jsonl", Path(name) / "out"
        table.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for trainer in trainers:
            program, _, precision = trainer.partition("-")
            command: list[object]
            if program == "peft":
                log = Path(name) / "baseline.jsonl"
                command = [
                    sys.executable,
                    BENCH_DIRECTORY / "training_baseline.py",
                    model,
                    table,
                    log,
                ]
                command += [precision, thread_count, device, json.dumps(SETTINGS)]
            else:
                log = output / "log.jsonl"
                options = (
                    SETTINGS | FIXED_SETTINGS | {"precision": precision, "threads": thread_count}
                )
                command = [EXECUTABLE_PATH, "train", "instemb", table, "-m", model, "-o", output]
                command += ["--overwrite", f"--device={device}", f"--steps={step_count + 1}"]
                command += [f"--{key}={value}" for key, value in options.items()]
            runs[trainer] = run_trainer(command, log)

    best_baseline_rate = max(
        (result.rate for name, result in runs.items() if name.startswith("peft")), default=None
    )
    lines = [
        {"trainer": trainer, "examples/s": f"{result.rate:.2f}"}
        | ({"speedup": f"{result.rate / best_baseline_rate:.2f}x"} if best_baseline_rate else {})
        | {"peak MB": f"{result.peak_memory / 1e6:,.0f}", "first loss": f"{result.first_loss:.3f}"}
        for trainer, result in runs.items()
    ]
    method = (
        f"InstEmb with LoRA: {step_count} timed steps of {BATCH_SIZE} examples, with prompts of"
        f" {mean_token_count:.0f} tokens, on {thread_count} threads."
    )
    if best_baseline_rate:
        method += f" {format_versions(('peft', 'transformers', 'torch'))}."
    print(method, end="\n\n")
    record_table(title, method, lines)
