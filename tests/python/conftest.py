"""Fixtures shared by all tests. Importing this module does not load PyTorch."""

import functools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from eval_tasks import TEXTS
from index_runner import PROBLEM_INSTRUCTION, ROWS, Index, write_csv
from tiny import write_tiny_model

# A background job in a script ignores SIGINT, and the subprocesses that tests interrupt would
# inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Some environments set a value that overflows poll() in huggingface_hub's HTTP client.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "0")) > 600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"


@pytest.fixture(scope="session")
def executable_path():
    default_path = Path(__file__).parents[2] / "build" / "forevec"
    return Path(os.environ.get("FOREVEC_PROGRAM", default_path))


@pytest.fixture(scope="session", autouse=True)
def environment(executable_path, tmp_path_factory):
    """Environment variables for tests and subprocesses, with a temporary FOREVEC_CACHE."""
    os.environ["FOREVEC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = str(executable_path.parent / "python")
    return dict(os.environ)


@pytest.fixture(scope="session")
def forevec(executable_path, environment):
    """Runs the executable, asserts its exit `status` and returns the completed process."""

    def run_executable(*arguments, stdin="", status=0, env=None, cwd=None):
        process = subprocess.run(
            [executable_path, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env=environment | (env or {}),
            cwd=cwd,
            timeout=600,
        )
        assert process.returncode == status, process.stderr
        return process

    return run_executable


@pytest.fixture(scope="session")
def embed(forevec, tmp_path_factory):
    """Runs `forevec embed` on `texts` and returns the array. `precision` defaults to f32."""
    output = tmp_path_factory.mktemp("vectors") / "vectors.npy"

    def run_embed(model, texts, *options, precision="f32", env=None):
        output.unlink(missing_ok=True)
        inputs = [f"--text={text}" for text in texts]
        options = ["-m", model, "--precision", precision, *options]
        forevec("embed", *inputs, *options, "-o", output, env=env)
        return np.load(output)

    return run_embed


@pytest.fixture(scope="session")
def run_python():
    """Runs `script` in a new interpreter that can import forevec, and returns its stdout."""

    def run_script(script, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_script


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A random Llama: 3 layers, hidden size 64, context 2,048. Copy it before modifying it."""
    return write_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def small_model():
    """The smallest pretrained model, as `id@commit`."""
    return "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"


@pytest.fixture
def seed_random():
    random.seed(0)


@pytest.fixture(scope="module")
def run_eval(forevec, tiny_model):
    """Runs `forevec eval` with the tiny model in int8."""

    def run_command(*arguments, **run_options):
        options = ["-m", tiny_model, "--precision", "int8"]
        # A random model gives every text the same answer, so rounding would decide the ranks.
        if not any(str(argument).startswith("--method") for argument in arguments):
            options.append("--method=aligned-wva")
        return forevec("eval", *arguments, *options, **run_options)

    return run_command


@pytest.fixture(scope="module")
def evaluate(run_eval):
    return lambda *arguments: json.loads(run_eval(*arguments, "--json").stdout)


@pytest.fixture(scope="module")
def get_vectors(embed, tiny_model):
    """Returns a function that maps each of TEXTS to its vector for an instruction and method."""

    @functools.cache
    def embed_with_instruction(instruction="", method="aligned-wva"):
        array = embed(tiny_model, TEXTS, "-i", instruction, "--method", method, precision="int8")
        return dict(zip(TEXTS, array.astype(float), strict=True))

    return embed_with_instruction


@pytest.fixture
def index(forevec, tmp_path):
    return Index(forevec, tmp_path / "index.db")


@pytest.fixture(scope="session")
def populated_index(forevec, tiny_model, tmp_path_factory):
    """An index of ROWS with one instruction. Copy it before modifying it."""
    directory = tmp_path_factory.mktemp("populated-index")
    index = Index(forevec, directory / "index.db")
    index.add(write_csv(directory / "rows.csv", ROWS), "-m", tiny_model, "-i", PROBLEM_INSTRUCTION)
    return index


@pytest.fixture(scope="module")
def embed_texts(embed, tiny_model):
    def embed_in_int8(texts, *options):
        return embed(tiny_model, texts, *options, precision="int8").astype(float)

    return embed_in_int8


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    """Opens an HTML file. The test fails if a page logs or throws anything, or makes a request."""
    context = browser.new_context()
    page_errors = []

    def open_file(path):
        page = context.new_page()
        page.on("console", lambda message: page_errors.append(message.text))
        page.on("pageerror", lambda error: page_errors.append(error.stack))
        page.on(
            "request",
            lambda request: request.url == path.as_uri() or page_errors.append(request.url),
        )
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert page_errors == []
