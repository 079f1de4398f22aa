"""The wheel, built for a Python outside conda and used in a clean environment of it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from library_paths import find_binaries, find_unsafe_search_paths
from serving import serve

ROOT = Path(__file__).parents[2]


def find_python_outside_conda():
    """Returns the first `python3` on the PATH that is not in a conda environment, or None."""
    directories = [
        path for path in os.get_exec_path() if not (Path(path).parent / "conda-meta").is_dir()
    ]
    return shutil.which("python3", path=os.pathsep.join(directories))


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout[-5000:] + process.stderr[-5000:]
    return process.stdout


@pytest.fixture(scope="module")
def scripts_directory(tmp_path_factory):
    """The bin directory of a virtual environment with the wheel installed."""
    requirement_check = """
import ensurepip, os, sys, sysconfig
assert sys.version_info >= (3, 14) and os.path.exists(sysconfig.get_path("include") + "/Python.h")
"""
    python = find_python_outside_conda()
    is_usable = python and subprocess.call([python, "-c", requirement_check]) == 0
    if not is_usable and not os.environ.get("CI"):
        pytest.skip("python3 outside conda is not 3.14 or later with venv and headers")
    directory = tmp_path_factory.mktemp("wheel")
    scripts_directory = directory / "venv" / "bin"
    build_environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run_command(python, "-m", "venv", scripts_directory.parent, env=build_environment)
    run_command(ROOT / "dev", "wheel", scripts_directory / "python", env=build_environment)
    wheel = max((ROOT / "dist").glob("*.whl"), key=os.path.getmtime)
    run_command(
        scripts_directory / "pip",
        "install",
        "--no-compile",
        shutil.copy(wheel, directory),
        env=build_environment,
    )
    return scripts_directory


@pytest.fixture
def minimal_run_options(environment, tmp_path):
    variables = {"PATH": os.defpath, "FOREVEC_CACHE": environment["FOREVEC_CACHE"]}
    return {"env": variables, "cwd": tmp_path}


def test_wheel_is_small_typed_and_depends_only_on_numpy(scripts_directory, minimal_run_options):
    [wheel] = scripts_directory.parents[1].glob("*.whl")
    assert wheel.stat().st_size < 100e6
    assert "-cp314-abi3-" in wheel.name
    assert "manylinux" in wheel.name or "macosx" in wheel.name
    assert {"forevec/py.typed", "forevec/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    [licenses] = zipfile.Path(wheel).glob("*.dist-info/licenses/")
    assert "Apache License" in (licenses / "LICENSE").read_text()
    assert "\nnanobind " in (licenses / "THIRD-PARTY-NOTICES.txt").read_text(errors="replace")
    installed_packages = json.loads(
        run_command(scripts_directory / "pip", "list", "--format=json", **minimal_run_options)
    )
    assert {package["name"] for package in installed_packages} == {"forevec", "numpy", "pip"}


def test_wheel_api_and_cli_match_build(scripts_directory, minimal_run_options, tiny_model, embed):
    expected = embed(tiny_model, ["héllo"], precision="int8")[0]
    script = """
import forevec, sys
print(forevec.Embedder(sys.argv[1], precision="int8").encode("héllo").tolist())
"""
    python_vector = json.loads(
        run_command(scripts_directory / "python", "-c", script, tiny_model, **minimal_run_options)
    )
    np.testing.assert_array_equal(np.float32(python_vector), expected)

    arguments = ["embed", "-m", tiny_model, "--precision", "int8", "--text", "héllo"]
    row = json.loads(run_command(scripts_directory / "forevec", *arguments, **minimal_run_options))
    np.testing.assert_array_equal(np.float32(row["embedding"]), expected)
    failed_process = subprocess.run(
        [scripts_directory / "forevec", "embed"], capture_output=True, **minimal_run_options
    )
    assert (failed_process.returncode, failed_process.stderr[:9]) == (2, b"forevec: ")


def test_wheel_runs_cluster_classify_rerank_and_serve(
    scripts_directory, minimal_run_options, tiny_model
):
    executable = scripts_directory / "forevec"
    inputs = [
        "--text=My parcel is late.",
        "--text=I was charged twice.",
        "-m",
        tiny_model,
        "--json",
    ]
    for command in (
        ["cluster", "-i", "Why?"],
        ["classify", "-i", "Why?", "--label=delivery", "--label=billing"],
    ):
        rows = json.loads(run_command(executable, *command, *inputs, **minimal_run_options))
        assert len(rows) == 2
    with serve(executable, "-m", tiny_model, environment=minimal_run_options["env"]) as server:
        assert server.post("/v1/embeddings", {"input": "hello"}).status == 200

    minimal_run_options["env"] = os.environ | {"PYTHONPATH": ""}  # Inherits the HF_* variables.
    inputs[3] = "cross-encoder/ms-marco-MiniLM-L6-v2"
    results = json.loads(
        run_command(executable, "rerank", "payment", *inputs, **minimal_run_options)
    )
    assert results[0]["text"] == "I was charged twice."


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_wheel_binds_only_to_system_c_and_openmp_libraries(
    scripts_directory, minimal_run_options, tiny_model
):
    """PyTorch and others load their own libstdc++ and OpenMP runtime with RTLD_GLOBAL."""
    script = """
import ctypes, sys
for name in ("libstdc++.so.6", "libgomp.so.1"):
    ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
import forevec
forevec.Embedder(sys.argv[1], threads=2).encode("hello")
"""
    minimal_run_options["env"] |= {
        "LD_DEBUG": "bindings",
        "LD_DEBUG_OUTPUT": str(minimal_run_options["cwd"] / "log"),
    }
    run_command(scripts_directory / "python", "-c", script, tiny_model, **minimal_run_options)
    [log] = minimal_run_options["cwd"].glob("log.*")
    package = r"\S*/site-packages/forevec/\S*"
    bound_files = set(re.findall(rf"binding file {package} \[0\] to (\S+)", log.read_text()))
    external_libraries = {
        Path(file).name.split(".")[0] for file in bound_files if not re.fullmatch(package, file)
    }
    assert "libc" in external_libraries
    assert [
        name
        for name in external_libraries
        if not re.match(r"lib(c|m|gcc_s|gomp)$|ld-|(lib)?python", name)
    ] == []


def test_build_torch_without_pytorch_prints_install_hint(scripts_directory, minimal_run_options):
    process = subprocess.run(
        [scripts_directory / "forevec-build-torch"], capture_output=True, **minimal_run_options
    )
    assert process.returncode == 1
    assert b"pip install torch" in process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_packaged_binaries_have_no_empty_or_relative_search_path(scripts_directory):
    [package] = scripts_directory.parent.glob("lib/python*/site-packages/forevec")
    binaries = find_binaries(package)
    assert any(binary.name.startswith("_core") for binary in binaries)
    assert find_unsafe_search_paths(binaries) == []
