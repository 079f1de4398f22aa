"""Runs the blocks of docs/rag.md, with a real PostgreSQL, and examples/rag.py."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from forevec import RemoteIndex
from serving import serve, wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def postgres_environment():
    """The PG* variables of a new server that listens only on a Unix socket."""
    # PostgreSQL does not run as root. In a user namespace it can still read root's files.
    prefix = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as directory:  # tmp_path may be too long for a socket.
        initdb = ["initdb", "-D", directory, "-U", "postgres", "-E", "UTF8", "--no-sync"]
        subprocess.run([*prefix, *initdb], check=True)
        command = [
            *prefix,
            "postgres",
            "-D",
            directory,
            "-k",
            directory,
            "-h",
            "",
            "-p",
            "5432",
            "-F",
        ]
        with subprocess.Popen(command) as process:
            try:
                is_ready = ["pg_isready", "-q", "-h", directory, "-p", "5432", "-U", "postgres"]
                wait_until(
                    lambda: process.poll() is not None or subprocess.run(is_ready).returncode == 0
                )
                yield {
                    "PGHOST": directory,
                    "PGPORT": "5432",
                    "PGUSER": "postgres",
                    "PGDATABASE": "postgres",
                }
            finally:
                process.send_signal(signal.SIGINT)


def run_command(command, environment):
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_walkthrough_blocks_run_and_find_the_answers(
    executable_path, environment, postgres_environment, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "examples" / "handbook", tmp_path / "examples" / "handbook")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    environment = {name: value for name, value in environment.items() if not name.startswith("PG")}
    environment |= postgres_environment | {"no_proxy": "127.0.0.1"}
    environment["PATH"] = f"{executable_path.parent}:{environment['PATH']}"
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "rag.md").read_text(), re.DOTALL)

    output = ""
    with ExitStack() as stack:
        server = None
        for language, code in blocks:
            if code.startswith("forevec serve"):
                options = shlex.split(code)[2:-1]
                server = stack.enter_context(
                    serve(executable_path, *options, environment=environment)
                )
                continue
            if "localhost:8080" in code:
                code = code.replace("localhost:8080", f"127.0.0.1:{server.port}")
            interpreter = ["bash", "-e"] if language == "sh" else [sys.executable]
            output += run_command([*interpreter, "-c", code], environment)
        index = RemoteIndex(server.url)
        assert index.search("How do I bake lasagne?", passages=True, min_score=0.001) == []
        [hit] = index.search("How much is express delivery?", k=1, mode="dense", rerank=False)
        passage_count = len(index.search("a", k=100, mode="dense", passages=True, rerank=False))

    assert "Returns > Refunds" in output
    assert '"heading":"Accounts > Passwords"' in output
    assert "LangChain: Returns > Damaged items" in output
    assert "LlamaIndex: Returns > Damaged items" in output
    cosine = float(re.search(r"PostgreSQL: Shipping > Prices (\S+)", output)[1])
    assert cosine == pytest.approx(hit.relevance, abs=1e-3)
    with psycopg.connect(host=environment["PGHOST"], port=5432, user="postgres") as database:
        assert database.execute("SELECT count(*) FROM passages").fetchone() == (passage_count,)


def test_example_cites_the_lines_that_hold_the_answer(
    environment, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    handbook = ROOT / "examples" / "handbook"
    script = [sys.executable, ROOT / "examples" / "rag.py"]
    output = run_command(
        [*script, "How long does a refund take?", handbook, tiny_model], environment
    )
    start, end = re.search(r"\[1\] \S*returns\.md:(\d+)-(\d+) Returns > Refunds", output).groups()
    lines = (handbook / "returns.md").read_text().splitlines()[int(start) - 1 : int(end)]
    assert "5 to 7 working days" in "".join(lines)
