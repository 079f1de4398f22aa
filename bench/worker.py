"""Runs an engine in a subprocess.

The worker reads one JSON object per line: the fields of a `Call`, its `prompts` and `settings`.
It responds with the elapsed `seconds`, the `tokens` count of each prompt, and the vectors'
`values` as one flat list.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workloads import Call

type Settings = dict[str, int | str]
type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Result:
    seconds: float
    tokens: list[int]
    vectors: Floats

    def compute_cosines(self, other: Self) -> Floats:
        """Returns one cosine per vector or, for a reranker, the correlation of all its logits."""
        if other.vectors.shape[1] == 1:
            return np.array([np.corrcoef(self.vectors[:, 0], other.vectors[:, 0])[0, 1]])
        norm_products = np.linalg.norm(self.vectors, axis=1) * np.linalg.norm(other.vectors, axis=1)
        return np.asarray(np.vecdot(self.vectors, other.vectors) / norm_products)


def get_peak_memory(usage: resource.struct_rusage) -> int:
    """Returns the peak resident memory in bytes."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Worker:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        self.name = name
        self.start_time = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def run(self, calls: Sequence[Call], settings: Settings) -> Result:
        """Runs `calls`, then suspends the process so that its threads cannot spin-wait."""
        self.process.send_signal(signal.SIGCONT)
        responses = [self._send_request(call, settings) for call in calls]
        self.process.send_signal(signal.SIGSTOP)
        tokens = [count for response in responses for count in response["tokens"]]
        values = np.concatenate([response["values"] for response in responses])
        seconds = sum(response["seconds"] for response in responses)
        return Result(seconds, tokens, values.reshape(len(tokens), -1))

    def finish(self) -> int:
        """Kills the process and returns its peak resident memory in bytes."""
        self.process.kill()
        _, _, usage = os.wait4(self.process.pid, 0)
        return get_peak_memory(usage)

    def _send_request(self, call: Call, settings: Settings) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        message = asdict(call) | {"prompts": call.prompts(), "settings": settings}
        try:
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()
            return json.loads(self.process.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            raise SystemExit(f"{self.name} exited or sent a response that is not JSON") from None
