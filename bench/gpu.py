"""Times the executable on a GPU and on the host's cores, against sentence-transformers.

Downloads nothing: the weights, tokenizer and texts are random. GPU hosts may have an older
Python than the package requires, so this module and its imports support Python 3.12.
"""

import argparse
import itertools
import json
import os
import statistics
import string
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from peer import SentenceTransformers
from random_model import CONFIGS, train_tokenizer, write_model
from serving import serve
from training import EXECUTABLE_PATH, compare_training, read_rows
from workloads import INSTRUCTIONS, ONE_WORD, PLAIN, QUESTION, Call, Corpus

SECTIONS = ("MiniLM", "Qwen3-0.6B", "Qwen3-8B", "training", "cores")
FIDELITY_TEXT_COUNT = 16
QUERY_COUNT = 300


class TextGenerator:
    """Synthetic words with Zipf frequencies. Nearly every word is a single token."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        letters = np.array(list(string.ascii_lowercase))
        self.words = np.array(
            ["".join(self.random.choice(letters, self.random.integers(2, 8))) for _ in range(9000)]
        )
        self.frequencies = 1 / np.arange(10, len(self.words) + 10)
        self.frequencies /= self.frequencies.sum()
        prompts = [*INSTRUCTIONS, ONE_WORD, QUESTION] * 100
        self.tokenizer = train_tokenizer(self.make_texts(2000, 200, 200) + prompts)

    def make_texts(self, count: int, min_words: int, max_words: int) -> list[str]:
        words = self.random.choice(self.words, (count, max_words), p=self.frequencies).tolist()
        lengths = self.random.integers(min_words, max_words + 1, count)
        return [" ".join(row[:length]) for row, length in zip(words, lengths, strict=True)]


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Measurement:
    tokens_per_second: float
    vectors: Any
    peak_memory: int = 0  # GPU memory in bytes.


def run_forevec(model: Path, call: Call, *options: str) -> Measurement:
    """Measures file-to-file throughput, excluding model loading."""
    table, output = model.with_name("texts.txt"), model.with_name("vectors.npy")
    table.write_text("\n".join(call.texts))
    command = [EXECUTABLE_PATH, "embed", table, "-m", model, "-o", output, "--json", *options]
    command += [f"--method={call.method}", f"--template={call.template}", "--max-tokens=1024"]
    command += [f"--instruction={instruction}" for instruction in call.instructions]
    free_memory = min_free_memory = torch.cuda.mem_get_info()[0]
    with subprocess.Popen(
        [str(argument) for argument in command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        while process.poll() is None:
            min_free_memory = min(min_free_memory, torch.cuda.mem_get_info()[0])
            time.sleep(0.25)
        stdout, stderr = process.communicate()
    if process.returncode != 0:
        raise SystemExit(stderr.decode())
    summary = json.loads(stdout)
    vectors = np.load(output)
    return Measurement(
        summary["tokens"] / summary["seconds"],
        vectors.reshape(-1, vectors.shape[-1]),
        free_memory - min_free_memory,
    )


def run_baseline(peer: SentenceTransformers, prompts: list[str], token_count: int) -> Measurement:
    """Returns the best throughput of three batch sizes, each timed after a warm-up."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    rates = []
    for batch_tokens in (8192, 16384, 32768):
        batch_size = batch_tokens * len(prompts) // token_count
        peer.configure({"batch": batch_size})
        peer.embed(prompts[:batch_size])
        rates.append(token_count / measure_seconds(partial(peer.embed, prompts)))
    return Measurement(max(rates), None, torch.cuda.max_memory_reserved())


def measure_gemm_upper_bound(name: str) -> float:
    """Returns the tokens/s of running only each layer's four GEMMs."""
    config = CONFIGS[name]
    query_width = config.num_attention_heads * config.head_dim
    shapes = [
        (query_width + 2 * config.num_key_value_heads * config.head_dim, config.hidden_size),
        (config.hidden_size, query_width),
        ((1 if config.is_encoder else 2) * config.intermediate_size, config.hidden_size),
        (config.hidden_size, config.intermediate_size),
    ]
    row_count, pass_count = 16384, 8
    make_tensor = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    operands = [(make_tensor(row_count, shape[1]), make_tensor(shape)) for shape in shapes]

    def run_gemms() -> None:
        for inputs, weight in operands * config.num_hidden_layers * pass_count:
            torch.nn.functional.linear(inputs, weight)

    return row_count * pass_count / min(measure_seconds(run_gemms) for _ in range(2))


def measure_query_seconds(model: Path, texts: list[str]) -> float:
    """Returns the median HTTP latency."""
    options = ["-m", model, "--device=cuda", "--method=last", f"--template={ONE_WORD}"]
    with serve(EXECUTABLE_PATH, *options) as server, server.client() as client:

        def request_vector(text: str) -> None:
            reply = client.call(
                "POST", "/v1/embeddings", {"input": text, "encoding_format": "base64"}
            )
            if reply.status != 200:
                raise SystemExit(reply.body.decode())

        return statistics.median(measure_seconds(partial(request_vector, text)) for text in texts)


def compare_embedding(name: str, model: Path, generator: TextGenerator) -> None:
    upper_bound = measure_gemm_upper_bound(name)
    token_count = min(int(3 * upper_bound), 4_000_000)  # About four seconds of work.
    calls = {"512 tokens": Call(generator.make_texts(token_count // 512, 512, 512), PLAIN)}
    if name != "Qwen3-8B":  # Its load time exceeds a workload's run time.
        calls |= {
            "128 tokens": Call(generator.make_texts(token_count // 128, 128, 128), PLAIN),
            "sentences": Call(generator.make_texts(token_count // 25, 5, 25), ONE_WORD),
        }
    if name == "Qwen3-0.6B":
        texts = generator.make_texts(token_count // 300, 150, 150)
        calls["8 instructions"] = Call(texts, QUESTION, INSTRUCTIONS)
    paths = {"LibTorch": "0"} | ({} if CONFIGS[name].is_encoder else {"fused": "1"})
    torch.cuda.empty_cache()
    queries = generator.make_texts(QUERY_COUNT, 5, 15)
    forevec_results = {}
    for path, setting in paths.items():
        os.environ["FOREVEC_FUSED_KERNELS"] = setting
        forevec_results[path] = {
            key: run_forevec(model, call, "--device=cuda") for key, call in calls.items()
        }
        print(f"One query over HTTP, {path}: {1000 * measure_query_seconds(model, queries):.2f} ms")

    peer = SentenceTransformers(model, "bf16", os.cpu_count() or 1, "cuda")
    baseline_results = {}
    for key, call in calls.items():
        # The baseline is slower, so it runs on a subset of the texts.
        prompts = call.prompts()
        prompts = prompts[: len(prompts) // (48 if call.instructions else 8)]
        baseline_token_count = sum(map(len, generator.tokenizer.encode_batch(prompts)))
        baseline_results[key] = run_baseline(peer, prompts, baseline_token_count)
    baseline_seconds = statistics.median(
        measure_seconds(partial(peer.embed, [ONE_WORD.format(text=text)])) for text in queries[:30]
    )
    print(f"One query in process, sentence-transformers: {1000 * baseline_seconds:.2f} ms")

    peer.model.float()
    rows = []
    for (key, call), path in itertools.product(calls.items(), paths):
        expected = peer.embed(call.prompts()[:FIDELITY_TEXT_COUNT])
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
        cosines = (expected * forevec_results[path][key].vectors[:FIDELITY_TEXT_COUNT]).sum(1)
        rate, baseline_rate = (
            forevec_results[path][key].tokens_per_second,
            baseline_results[key].tokens_per_second,
        )
        rows.append(
            {
                "workload": key,
                "kernels": path,
                "tokens/s": f"{rate:,.0f}",
                "of the GEMM ceiling": f"{rate / upper_bound:.0%}",
                "sentence-transformers": f"{baseline_rate:,.0f}",
                "ratio": f"{rate / baseline_rate:.2f}x",
                "mean cosine to f32": f"{cosines.mean():.5f}",
                "GPU GB": f"{forevec_results[path][key].peak_memory / 1e9:.1f}",
                "the peer's": f"{baseline_results[key].peak_memory / 1e9:.1f}",
            }
        )
    print(f"GEMM ceiling: {upper_bound:,.0f} tokens/s")
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))


def compare_core_counts(model: Path, generator: TextGenerator) -> None:
    passages = Call(generator.make_texts(128, 384, 384), PLAIN)
    sentences = Call(generator.make_texts(2048, 5, 25), ONE_WORD)
    core_count = len(os.sched_getaffinity(0))
    run_forevec(model, Call(["Prepares the weights."], PLAIN), "--device=cpu")
    rows = []
    for thread_count in (count for count in (1, 2, 4, 8, 16) if count <= core_count):
        row = {"threads": str(thread_count)}
        options = ["--device=cpu", f"--threads={thread_count}"]
        for key, call in (("passages", passages), ("sentences", sentences)):
            part = replace(call, texts=call.texts[: len(call.texts) * thread_count // 16])
            row[f"{key}, tokens/s"] = f"{run_forevec(model, part, *options).tokens_per_second:,.0f}"
        rows.append(row)
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev check-gpu", description=__doc__)
    parser.add_argument("--only", action="append", choices=SECTIONS, help="repeatable (all)")
    sections = parser.parse_args().only or SECTIONS
    generator = TextGenerator()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for section in sections:
        name = {"training": "Qwen3-0.6B", "cores": "SmolLM2-360M"}.get(section, section)
        print(f"\n{section}, on random weights of {name}'s shape", flush=True)
        with TemporaryDirectory() as directory:
            os.environ["FOREVEC_CACHE"] = f"{directory}/cache"
            model = Path(directory, "model")
            write_model(model, CONFIGS[name], generator.tokenizer)
            if section == "cores":
                compare_core_counts(model, generator)
            elif section == "training":
                rows = read_rows(None, Corpus("", [], generator.make_texts(400, 10, 80)))
                compare_training(model, rows, ["forevec-bf16", "peft-bf16"], 8, 2, "cuda")
            else:
                compare_embedding(name, model, generator)


if __name__ == "__main__":
    main()
