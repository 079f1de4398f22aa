"""Times `forevec serve` against the library and the command line, or runs a soak test."""

import argparse
import random
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from statistics import mean, median, quantiles
from tempfile import TemporaryDirectory

from engines import Engine
from measurements import TableRow, record_table
from serving import Client, Server, format_post_request, serve, wait_until
from soak import check_status, run_soak_test
from workloads import Call, Corpus, load_example_corpus, load_public_corpus

ROOT = Path(__file__).parents[1]
EXECUTABLE_PATH = ROOT / "build" / "forevec"
LATENCY_ROUND_COUNT = 30
ROUND_COUNT = 3
CLIENT_COUNT = 64


def measure_request_ms(client: Client, text: str) -> float:
    """Returns the latency of one text in milliseconds, sent as OpenAI's client sends it."""
    start_time = time.perf_counter()
    body = {"input": text, "encoding_format": "base64"}
    check_status(client.call("POST", "/v1/embeddings", body), 200)
    return 1000 * (time.perf_counter() - start_time)


def make_row(case: str, result: str) -> TableRow:
    return {"Case": case, "Result": result}


def compare_latency(server: Server, model: Path, texts: list[str]) -> list[TableRow]:
    calls = [Call([text], method="aligned-wva") for text in texts]
    in_process_times, http_times = [], []
    with (
        Engine("forevec", "int8").start(model, thread_count=0) as worker,
        server.client() as client,
    ):
        for _ in range(1 + LATENCY_ROUND_COUNT):
            in_process_times.append(1000 * worker.run(calls, {}).seconds / len(texts))
            http_times.append(mean(measure_request_ms(client, text) for text in texts))
    direct, served = in_process_times[1:], http_times[1:]  # The first round is a warm-up.
    overheads = [b - a for a, b in zip(direct, served, strict=True)]
    quartiles = ", ".join(f"{quartile:+.1f}" for quartile in quantiles(overheads))
    return [
        make_row("one sentence, in process", f"{median(direct):.1f} ms"),
        make_row("one sentence, over HTTP", f"{median(served):.1f} ms"),
        make_row("quartiles of the difference", f"{quartiles} ms"),
    ]


def time_command_line(options: list[str], texts: list[str]) -> float:
    with TemporaryDirectory() as directory:
        command = [str(EXECUTABLE_PATH), "embed", "-", "-o", f"{directory}/vectors.npy", *options]
        start_time = time.perf_counter()
        subprocess.run(command, input="\n".join(texts).encode(), capture_output=True, check=True)
        return time.perf_counter() - start_time


def time_clients(server: Server, texts: list[str]) -> float:
    pending_texts: SimpleQueue[str] = SimpleQueue()
    for text in texts:
        pending_texts.put(text)

    def send_requests(_: int) -> None:
        with server.client() as client, suppress(Empty):
            while True:
                measure_request_ms(client, pending_texts.get_nowait())

    start_time = time.perf_counter()
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(send_requests, range(CLIENT_COUNT)))
    return time.perf_counter() - start_time


def compare_throughput(server: Server, options: list[str], texts: list[str]) -> list[TableRow]:
    direct_rates, served_rates = [], []
    for _ in range(ROUND_COUNT):
        startup_seconds = time_command_line(options, texts[:1])
        direct_rates.append(
            (len(texts) - 1) / (time_command_line(options, texts) - startup_seconds)
        )
        served_rates.append(len(texts) / time_clients(server, texts))
    rates_by_case = {"command line": direct_rates, f"{CLIENT_COUNT} clients": served_rates}
    return [
        make_row(f"{len(texts)} sentences, {case}", f"{median(rates):.1f} per second")
        for case, rates in rates_by_case.items()
    ]


def time_queries_under_bulk(server: Server, corpus: Corpus, texts: list[str]) -> list[TableRow]:
    rows = []
    generator = random.Random(0)
    jobs = {
        "500 passages": corpus.documents[:500],
        "one long text": " ".join(corpus.documents[:100]),
    }
    for name, inputs in jobs.items():
        times = []
        with (
            server.send(format_post_request("/embed", {"inputs": inputs})),
            server.client() as client,
        ):
            wait_until(lambda: server.metric("forevec_queue_tokens"))
            for text in texts:
                time.sleep(generator.uniform(0.02, 0.1))
                times.append(measure_request_ms(client, text))
            if not server.metric("forevec_queue_tokens"):
                raise SystemExit("the bulk job ended before the queries did")
        wait_until(lambda: not server.metric("forevec_queue_tokens"))
        result = f"median {median(times):.0f} ms, maximum {max(times):.0f} ms"
        rows.append(make_row(f"one sentence, concurrent with {name}", result))
    return rows


def run_speed_benchmark(arguments: argparse.Namespace) -> int:
    corpus = load_public_corpus(arguments.data) if arguments.data else load_example_corpus()
    options = [f"--model={arguments.model}", "--precision=int8"]
    with serve(EXECUTABLE_PATH, *options) as server:
        rows = compare_latency(server, arguments.model, corpus.sentences[:10])
        rows += compare_throughput(server, options, corpus.sentences[:768])
        rows += time_queries_under_bulk(server, corpus, corpus.sentences[:30])
    method = (
        f"`int8`, over loopback. Texts: {corpus.source}. Latency is the median of"
        f" {LATENCY_ROUND_COUNT} interleaved runs of 10 sentences. Throughput is the median of"
        f" {ROUND_COUNT} rounds, with one sentence per request and without the command's startup."
        " Concurrent with a bulk request, each of 30 queries follows the last by 20 to 100 ms."
    )
    record_table(arguments.model.name, method, rows)
    return 0


def run_soak_benchmark(_: argparse.Namespace) -> int:
    with TemporaryDirectory() as directory:
        model = runpy.run_path(str(ROOT / "tests/python/tiny.py"))["write_tiny_model"](
            Path(directory)
        )
        result = run_soak_test(EXECUTABLE_PATH, model, 100_000)
    counts = sorted(result.counts.items())
    rows = [make_row(outcome, f"{count:,} requests") for outcome, count in counts]
    megabytes = " ".join(f"{size:.1f}" for size in result.megabytes)
    rows.append(make_row("resident MB after each tenth", megabytes))
    method = "Seeded requests in all three APIs to a random model of 3 layers, by kind and status."
    record_table("Requests and memory", method, rows)
    return 0 if result.is_memory_stable else 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("soak", help="100,000 requests to a tiny model").set_defaults(
        run=run_soak_benchmark
    )
    speed_parser = commands.add_parser(
        "speed", prog="./dev bench server", help="latency and throughput"
    )
    speed_parser.add_argument("--model", type=Path, default="HuggingFaceTB/SmolLM2-135M-Instruct")
    speed_parser.add_argument("--data", type=Path, help="a directory with nfcorpus and stsb")
    speed_parser.set_defaults(run=run_speed_benchmark)
    arguments = parser.parse_args()
    return int(arguments.run(arguments))


if __name__ == "__main__":
    sys.exit(main())
