"""Shared helpers of the search benchmarks: running the executable, and a preloaded index."""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib

BUILD_DIRECTORY = Path(__file__).parents[1] / "build"
DRIVER = BUILD_DIRECTORY / "bench" / "search_driver"


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"./dev bench {name}", description=description)
    add = parser.add_argument
    add(
        "--work",
        type=Path,
        default=BUILD_DIRECTORY / name,
        help=f"the directory for cached results (build/{name})",
    )
    add("--threads", type=int, default=joblib.cpu_count(), help="(all cores)")
    return parser


def run_forevec(*arguments: object) -> Any:
    """Runs the executable with --json and returns the parsed output."""
    command = [str(argument) for argument in (BUILD_DIRECTORY / "forevec", *arguments, "--json")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


Hits = list[dict[str, Any]]
Search = Callable[..., tuple[float, list[Hits]]]


def get_ids(hits: Hits) -> list[str]:
    return [hit["id"] for hit in hits]


@contextmanager
def open_warm_index(index: Path, threads: int, action: str = "search") -> Iterator[Search]:
    """Yields a function that runs a request, and returns its seconds and each query's hits."""
    command = [str(DRIVER), action, str(index), str(threads)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as driver:

        def search(**request: object) -> tuple[float, list[Hits]]:
            assert driver.stdin
            assert driver.stdout
            print(json.dumps(request), file=driver.stdin, flush=True)
            seconds, *hit_lists = json.loads(driver.stdout.readline())
            return seconds, hit_lists

        yield search
