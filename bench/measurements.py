"""Saves each named benchmark's last run in bench/results, and generates docs/measurements.md.

A saved table replaces the one with the same title.
"""

import argparse
import json
import os
import platform
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

ROOT = Path(__file__).parents[1]
RUN_DIRECTORY = ROOT / "build" / "measurements"
RESULTS_DIRECTORY = ROOT / "bench" / "results"
PAGE_PATH = ROOT / "docs" / "measurements.md"
PAGE_HEADER = """\
# Measurements

[`./dev bench save`](development.md#benchmarks) generates this page from `bench/results/`.
[performance.md](performance.md) and [quality.md](quality.md) define the workloads, tasks and data,
and say what the figures mean. So do the pages of [search](search.md#quality),
[cluster](cluster.md#measurements), [classify](classify.md#measurements) and the
[server](server.md#measurements). An empty cell has no recorded figure.
"""

type TableRow = Mapping[str, str]


class Table(TypedDict):
    title: str
    command: str
    machine: str
    method: str
    rows: list[TableRow]


recorded_tables: list[Table] = []


def format_table(rows: Sequence[TableRow], *, is_aligned: bool = False) -> str:
    """Returns Markdown with a column for each key, in order of first appearance."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(column, "") for column in columns] for row in rows]
    widths = [max(map(len, cells)) if is_aligned else 0 for cells in zip(*lines, strict=True)]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def print_table(rows: Sequence[TableRow]) -> None:
    print(format_table(rows, is_aligned=True), flush=True)


def read_cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def describe_machine() -> str:
    cpu_info = read_cpu_info()
    name = re.search(r"model name\s*: (.*)", cpu_info)
    extensions = [key.upper() for key in ("avx2", "vnni", "bf16", "amx") if key in cpu_info]
    return ", ".join(
        [name[1] if name else platform.machine(), f"{os.cpu_count()} cores", *extensions]
    )


def record_table(title: str, method: str, rows: Sequence[TableRow]) -> None:
    """Prints `rows`. Under `./dev bench NAME`, also writes the run's tables to RUN_DIRECTORY."""
    print_table(rows)
    if not (arguments := shlex.split(os.environ.get("FOREVEC_BENCH_COMMAND", ""))):
        return
    # Absolute paths are specific to this machine, so only their last component is recorded.
    arguments = [re.sub(r"^(--[\w-]+=)?/.*/(?=.)", r"\1", argument) for argument in arguments]
    recorded_tables.append(
        Table(
            title=title,
            command=f"./dev bench {shlex.join(arguments)}",
            machine=describe_machine(),
            method=method,
            rows=list(rows),
        )
    )
    write_tables(RUN_DIRECTORY / f"{arguments[0]}.json", recorded_tables)


def read_tables(path: Path) -> list[Table]:
    return list(json.loads(path.read_bytes()))


def write_tables(path: Path, tables: list[Table]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(tables, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_run(name: str) -> None:
    run_path, results_path = RUN_DIRECTORY / f"{name}.json", RESULTS_DIRECTORY / f"{name}.json"
    if not run_path.exists():
        raise SystemExit(f"{run_path} does not exist: run `./dev bench {name}` first")
    tables = (read_tables(results_path) if results_path.exists() else []) + read_tables(run_path)
    write_tables(results_path, list({table["title"]: table for table in tables}.values()))


def format_page() -> str:
    paths = sorted(RESULTS_DIRECTORY.glob("*.json"))
    blocks = [PAGE_HEADER, ", ".join(f"[{path.stem}](#{path.stem})" for path in paths)]
    for path in paths:
        blocks.append(f"## {path.stem}")
        previous_conditions = None
        for table in read_tables(path):
            conditions = f"Machine: {table['machine']}. {table['method']}"
            blocks += [
                f"### {table['title']}",
                f"`{table['command']}`",
                "Machine and method as above." if conditions == previous_conditions else conditions,
                format_table(table["rows"]),
            ]
            previous_conditions = conditions
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="./dev bench save", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    for name in parser.parse_args(arguments).names:
        save_run(name)
    PAGE_PATH.write_text(format_page(), encoding="utf-8")


if __name__ == "__main__":
    main()
