"""Sends a seeded mix of good and bad requests to a server, and checks every answer."""

import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from json import loads
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from serving import Client, Reply, Server, encode, raw_post, read_reply, serve, wait_until

CLIENTS = 16
ROUNDS = 10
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
class Dialect:
    path: str
    field: str
    overload: int
    vectors: Callable[[Any], Any]


DIALECTS = [
    Dialect("/v1/embeddings", "input", 429, lambda reply: [r["embedding"] for r in reply["data"]]),
    Dialect("/embed", "inputs", 429, lambda reply: reply),
    Dialect("/api/embed", "input", 503, lambda reply: reply["embeddings"]),
]


@dataclass
class Corpus:
    """Texts, and the command line's vectors for them under each of SETTINGS."""

    texts: list[str]
    vectors: list[list[list[float]]]

    @staticmethod
    def make(program: Path, model: Path, environment: Mapping[str, str] | None) -> "Corpus":
        draw = random.Random(0)
        lengths = [draw.randint(1, 12) for _ in range(97)] + [60, 100, 200]
        texts = [" ".join(draw.choices(WORDS, k=length)) for length in lengths]
        vectors = []
        for settings in SETTINGS:
            options = [f"--{name}={value}" for name, value in settings.items()]
            options += [f"--text={text}" for text in texts]
            command = [str(program), "embed", f"--model={model}", *OPTIONS, *options]
            output = subprocess.run(command, capture_output=True, check=True, env=environment)
            vectors.append([loads(line)["embedding"] for line in output.stdout.splitlines()])
        return Corpus(texts, vectors)


class Visitor:
    """One client. Each kind of request gives the name of its outcome, or raises."""

    def __init__(self, server: Server, client: Client, corpus: Corpus, seed: int) -> None:
        self.server, self.client, self.corpus = server, client, corpus
        self.draw = random.Random(seed)

    def visit(self) -> str:
        self.dialect = self.draw.choice(DIALECTS)
        kinds = {
            self.query: 70,
            self.bulk: 5,
            self.malformed: 12,
            self.not_http: 2,
            self.oversized: 3,
            self.abandoned: 6,
            self.slow: 2,
        }
        kind = self.draw.choices(list(kinds), list(kinds.values()))[0]
        return f"{kind.__name__} {kind()}"

    def request(self, count: int) -> tuple[bytes, Callable[[Reply], int]]:
        """A good body, and the check of its reply. Its last text is never seen again."""
        setting = self.draw.randrange(len(SETTINGS))
        rows = self.draw.choices(range(len(self.corpus.texts)), k=count)
        texts = [self.corpus.texts[row] for row in rows] + [f"{self.draw.getrandbits(48):x}"]
        expected = np.array([self.corpus.vectors[setting][row] for row in rows], "float32")

        def check(reply: Reply) -> int:
            if expect(reply, 200, self.dialect.overload) == 200:
                vectors = np.array(self.dialect.vectors(reply.json), "float32")
                np.testing.assert_array_equal(vectors[:-1], expected)
            return reply.status

        return encode({self.dialect.field: texts, **SETTINGS[setting]}), check

    def post(self, body: object) -> Reply:
        return self.client.call("POST", self.dialect.path, body)

    def query(self) -> int:
        body, check = self.request(1)
        return check(self.post(body))

    def bulk(self) -> int:
        body, check = self.request(self.draw.randint(5, 25))
        return check(self.post(body))

    def malformed(self) -> int:
        good, _ = self.request(1)
        field = self.dialect.field
        bodies = [
            good[: self.draw.randrange(len(good))],
            self.draw.randbytes(self.draw.randint(20, 200)),
            b'{"%s": "\xff\\ud800"}' % field.encode(),
            b"[" * 5000,
            {field: {"text": 1.5}},
            {field: ["a", None]},
            {field: "a", "layers": self.draw.choice(["999", "2-1", "x", -1, [0.5]])},
            {field: "a", "method": "../../weights"},
        ]
        return expect(self.post(self.draw.choice(bodies)), 400, 422)

    def not_http(self) -> int:
        with self.server.send(self.draw.randbytes(self.draw.randint(1, 300)) + b"\r\n") as socket:
            return expect(read_reply(socket), 400)

    def oversized(self) -> int:
        if self.draw.random() < 0.02:
            return expect(self.post(b" " * (9 << 20)), 413)
        if self.draw.random() < 0.5 and self.dialect.path != "/api/embed":  # It takes any count.
            return expect(self.post({self.dialect.field: ["a"] * 2049}), 413)
        with self.server.send(raw_post(self.dialect.path, b"{", length=1 << 40)) as socket:
            return expect(read_reply(socket), 413)

    def abandoned(self) -> str:
        data = raw_post(self.dialect.path, self.request(10)[0])
        self.server.send(data[: self.draw.randint(0, 2 * len(data))]).close()
        return "closed"

    def slow(self) -> int:
        body, check = self.request(1)
        data = raw_post(self.dialect.path, body)
        step = len(data) // 5
        with self.server.send(b"") as socket:
            for start in range(0, len(data), step):
                time.sleep(0.005)
                socket.sendall(data[start : start + step])
            return check(read_reply(socket))


def expect(reply: Reply, *statuses: int) -> int:
    if reply.status not in statuses:
        raise AssertionError(f"{reply.status} is not among {statuses}: {reply.body[:300]!r}")
    return reply.status


@dataclass
class Outcome:
    counts: Counter[str]
    megabytes: list[float]  # The server's resident memory after each of ROUNDS.

    @property
    def memory_is_flat(self) -> bool:
        return self.megabytes[-1] < max(self.megabytes[: ROUNDS // 2]) + 4


def soak(
    program: Path, model: Path, requests: int, environment: Mapping[str, str] | None = None
) -> Outcome:
    corpus = Corpus.make(program, model, environment)
    outcome = Outcome(Counter(), [])
    options = [f"--model={model}", f"--max-queue-tokens={QUEUE_TOKENS}", *OPTIONS]
    with (
        serve(program, *options, environment=environment) as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):

        def visits(seed: int) -> list[str]:
            with server.client() as client:
                visitor = Visitor(server, client, corpus, seed)
                return [visitor.visit() for _ in range(requests // (ROUNDS * CLIENTS))]

        for turn in range(ROUNDS):
            with server.send(raw_post("/embed", b"{", length=99)):  # It stalls for the round.
                for names in pool.map(visits, range(turn * CLIENTS, (turn + 1) * CLIENTS)):
                    outcome.counts.update(names)
            wait_until(lambda: server.metric("forevec_queue_tokens") == 0)
            outcome.megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        expect(server.get("/health"), 200)
        if (log := server.stop()) != server.start_log:
            raise AssertionError(f"the server logged a failure: {log}")
    return outcome
