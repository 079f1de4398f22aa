"""Sends a seeded mix of valid and invalid requests to a server, and checks every response.

bench/ links to this file.
"""

import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from json import loads
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from serving import (
    Client,
    Response,
    Server,
    encode,
    format_post_request,
    read_response,
    serve,
    wait_until,
)

CLIENT_COUNT = 16
ROUND_COUNT = 10
WORDS = ["the", "parcel", "never", "came", "cold", "food", "slow", "café", "包裹", "🙂", "</s>"]
SETTINGS: list[dict[str, str]] = [
    {"method": "aligned-wva-paper"},
    {"method": "aligned-wva-paper", "instruction": "What went wrong?"},
    {"method": "aligned-wva-paper", "instruction": "Who?", "layers": "0-1"},
    {"method": "va", "layers": "0"},
    {"method": "mean"},
]
# Small enough that texts are split, and that the queue sometimes overflows.
OPTIONS = ["--precision=int8", "--max-tokens=256"]
QUEUE_TOKENS = 3000


@dataclass(frozen=True)
class Api:
    path: str
    field: str
    overload_status: int
    vectors: Callable[[Any], Any]


APIS = [
    Api(
        "/v1/embeddings", "input", 429, lambda response: [r["embedding"] for r in response["data"]]
    ),
    Api("/embed", "inputs", 429, lambda response: response),
    Api("/api/embed", "input", 503, lambda response: response["embeddings"]),
]


@dataclass
class Corpus:
    """Texts, and the CLI's vectors for them with each of SETTINGS."""

    texts: list[str]
    vectors: list[list[list[float]]]

    @classmethod
    def make(
        cls, executable_path: Path, model: Path, environment: Mapping[str, str] | None
    ) -> Self:
        generator = random.Random(0)
        lengths = [generator.randint(1, 12) for _ in range(97)] + [60, 100, 200]
        texts = [" ".join(generator.choices(WORDS, k=length)) for length in lengths]
        vectors = []
        for settings in SETTINGS:
            options = [f"--{name}={value}" for name, value in settings.items()]
            options += [f"--text={text}" for text in texts]
            command = [str(executable_path), "embed", f"--model={model}", *OPTIONS, *options]
            output = subprocess.run(command, capture_output=True, check=True, env=environment)
            vectors.append([loads(line)["embedding"] for line in output.stdout.splitlines()])
        return cls(texts, vectors)


class SoakClient:
    """One client. Each send_ method returns its outcome or raises."""

    def __init__(self, server: Server, client: Client, corpus: Corpus, seed: int) -> None:
        self.server, self.client, self.corpus = server, client, corpus
        self.generator = random.Random(seed)

    def send_random_request(self) -> str:
        self.api = self.generator.choice(APIS)
        requests = {
            ("query", self.send_query): 70,
            ("bulk", self.send_bulk): 5,
            ("malformed", self.send_malformed): 12,
            ("not_http", self.send_non_http): 2,
            ("oversized", self.send_oversized): 3,
            ("abandoned", self.send_and_disconnect): 6,
            ("slow", self.send_slowly): 2,
        }
        [(kind, send_request)] = self.generator.choices(list(requests), list(requests.values()))
        return f"{kind} {send_request()}"

    def make_request(self, count: int) -> tuple[bytes, Callable[[Response], int]]:
        """Returns a valid body and a function that checks its response. The last text is unique."""
        setting_index = self.generator.randrange(len(SETTINGS))
        rows = self.generator.choices(range(len(self.corpus.texts)), k=count)
        texts = [self.corpus.texts[row] for row in rows] + [f"{self.generator.getrandbits(48):x}"]
        expected = np.array([self.corpus.vectors[setting_index][row] for row in rows], "float32")

        def check_response(response: Response) -> int:
            if check_status(response, 200, self.api.overload_status) == 200:
                vectors = np.array(self.api.vectors(response.json), "float32")
                np.testing.assert_array_equal(vectors[:-1], expected)
            return response.status

        return encode({self.api.field: texts, **SETTINGS[setting_index]}), check_response

    def post(self, body: object) -> Response:
        return self.client.call("POST", self.api.path, body)

    def send_query(self) -> int:
        body, check_response = self.make_request(1)
        return check_response(self.post(body))

    def send_bulk(self) -> int:
        body, check_response = self.make_request(self.generator.randint(5, 25))
        return check_response(self.post(body))

    def send_malformed(self) -> int:
        valid_body, _ = self.make_request(1)
        field = self.api.field
        bodies = [
            valid_body[: self.generator.randrange(len(valid_body))],
            self.generator.randbytes(self.generator.randint(20, 200)),
            b'{"%s": "\xff\\ud800"}' % field.encode(),
            b"[" * 5000,
            {field: {"text": 1.5}},
            {field: ["a", None]},
            {field: "a", "layers": self.generator.choice(["999", "2-1", "x", -1, [0.5]])},
            {field: "a", "method": "../../weights"},
        ]
        return check_status(self.post(self.generator.choice(bodies)), 400, 422)

    def send_non_http(self) -> int:
        with self.server.send(
            self.generator.randbytes(self.generator.randint(1, 300)) + b"\r\n"
        ) as socket:
            return check_status(read_response(socket), 400)

    def send_oversized(self) -> int:
        if self.generator.random() < 0.02:
            return check_status(self.post(b" " * (9 << 20)), 413)
        if (
            self.generator.random() < 0.5 and self.api.path != "/api/embed"
        ):  # Ollama has no input limit.
            return check_status(self.post({self.api.field: ["a"] * 2049}), 413)
        with self.server.send(format_post_request(self.api.path, b"{", length=1 << 40)) as socket:
            return check_status(read_response(socket), 413)

    def send_and_disconnect(self) -> str:
        data = format_post_request(self.api.path, self.make_request(10)[0])
        self.server.send(data[: self.generator.randint(0, 2 * len(data))]).close()
        return "closed"

    def send_slowly(self) -> int:
        body, check_response = self.make_request(1)
        data = format_post_request(self.api.path, body)
        step = len(data) // 5
        with self.server.send(b"") as socket:
            for start in range(0, len(data), step):
                time.sleep(0.005)
                socket.sendall(data[start : start + step])
            return check_response(read_response(socket))


def check_status(response: Response, *statuses: int) -> int:
    if response.status not in statuses:
        raise AssertionError(f"{response.status} is not among {statuses}: {response.body[:300]!r}")
    return response.status


@dataclass
class SoakResult:
    counts: Counter[str]
    megabytes: list[float]  # The server's resident memory after each round.

    @property
    def is_memory_stable(self) -> bool:
        return self.megabytes[-1] < max(self.megabytes[: ROUND_COUNT // 2]) + 4


def run_soak_test(
    executable_path: Path,
    model: Path,
    request_count: int,
    environment: Mapping[str, str] | None = None,
) -> SoakResult:
    corpus = Corpus.make(executable_path, model, environment)
    result = SoakResult(Counter(), [])
    options = [f"--model={model}", f"--max-queue-tokens={QUEUE_TOKENS}", *OPTIONS]
    with (
        serve(executable_path, *options, environment=environment) as server,
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
    ):

        def run_client(seed: int) -> list[str]:
            with server.client() as client:
                soak_client = SoakClient(server, client, corpus, seed)
                return [
                    soak_client.send_random_request()
                    for _ in range(request_count // (ROUND_COUNT * CLIENT_COUNT))
                ]

        for round_index in range(ROUND_COUNT):
            # An incomplete request stays open throughout the round.
            with server.send(format_post_request("/embed", b"{", length=99)):
                for names in pool.map(
                    run_client, range(round_index * CLIENT_COUNT, (round_index + 1) * CLIENT_COUNT)
                ):
                    result.counts.update(names)
            wait_until(lambda: server.metric("forevec_queue_tokens") == 0)
            result.megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        check_status(server.get("/health"), 200)
        if (log := server.stop()) != server.startup_log:
            raise AssertionError(f"the server logged a failure: {log}")
    return result
