"""The output of `cmake --install` works without the clone's environment."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from library_paths import find_binaries, find_unsafe_search_paths
from serving import serve

ROOT = Path(__file__).parents[2]
COMPILERS = {shutil.which("c++"), shutil.which("c++", path=os.defpath)} - {None}


def run_command(*command, env=None):
    process = subprocess.run(command, capture_output=True, text=True, env=env)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def prefix(executable_path, tmp_path_factory):
    """The installation prefix, moved after installation to detect hard-coded paths."""
    directory = tmp_path_factory.mktemp("install")
    run_command("cmake", "--install", executable_path.parent, "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture
def minimal_environment(environment):
    return {"PATH": os.defpath, "FOREVEC_CACHE": environment["FOREVEC_CACHE"]}


def test_installed_executable_matches_build(prefix, minimal_environment, tiny_model, embed):
    arguments = ["embed", "-m", tiny_model, "--precision", "f32", "--text", "hello"]
    row = json.loads(run_command(prefix / "bin" / "forevec", *arguments, env=minimal_environment))
    np.testing.assert_allclose(row["embedding"], embed(tiny_model, ["hello"])[0], atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="uses ldd")
@pytest.mark.parametrize("file", ["bin/forevec", "lib/libforevec.so"])
def test_libraries_come_from_the_installation_or_the_system(prefix, minimal_environment, file):
    library_paths = re.findall(
        r"=> (\S+)", run_command("ldd", prefix / file, env=minimal_environment)
    )
    assert any("libdnnl" in path for path in library_paths)
    assert [
        path for path in library_paths if not path.startswith((str(prefix), "/lib", "/usr/lib"))
    ] == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_built_and_installed_binaries_have_no_empty_or_relative_search_path(
    executable_path, prefix
):
    binaries = find_binaries(executable_path.parent) + find_binaries(prefix)
    assert {executable_path, prefix / "bin" / "forevec"} <= set(binaries)
    assert find_unsafe_search_paths(binaries) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
def test_program_ignores_libraries_in_the_working_directory(
    executable_path, prefix, minimal_environment, tmp_path
):
    for name in re.findall(
        r"(\S+) =>", run_command("ldd", executable_path, env=minimal_environment)
    ):
        (tmp_path / name).touch()
    assert (tmp_path / "libstdc++.so.6").exists()
    for executable in [executable_path, prefix / "bin" / "forevec"]:
        subprocess.run([executable, "--version"], cwd=tmp_path, env=minimal_environment, check=True)


@pytest.mark.parametrize("compiler", sorted(COMPILERS))
def test_cpp_example_builds_and_runs(prefix, minimal_environment, tiny_model, compiler, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    run_command("cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path, "-G", "Ninja", *options)
    run_command("cmake", "--build", tmp_path)

    output = run_command(tmp_path / "similarity", tiny_model, env=minimal_environment)
    assert len(re.findall(r"^ +-?[01]\.\d{3} ", output, re.MULTILINE)) == 4

    # The library's exception reaches the example's handler.
    failed_process = subprocess.run(
        [tmp_path / "similarity", tmp_path], capture_output=True, env=minimal_environment
    )
    assert failed_process.returncode == 1
    assert b"model.safetensors" in failed_process.stderr


def test_notices_cover_every_shipped_library_and_locked_direct_dependency(prefix):
    documentation = prefix / "share" / "doc" / "forevec"
    assert "Apache License" in (documentation / "LICENSE").read_text()
    notices = (documentation / "THIRD-PARTY-NOTICES.txt").read_text()
    listed_packages = set(re.findall(r"^(\S+) \S+ \(.+\)\nLicense: \S", notices, re.MULTILINE))

    shipped_files = {f"lib/{path.name}" for path in (prefix / "lib" / "forevec").iterdir()}
    records = [json.loads(path.read_text()) for path in ROOT.glob(".dev/env/conda-meta/*.json")]
    # A mutex package has only a link to another package's library.
    shipped_packages = {
        record["name"] for record in records if shipped_files & set(record["files"])
    }
    shipped_packages -= {"_openmp_mutex"}
    assert "onednn" in shipped_packages
    crates = tomllib.loads(next(ROOT.glob("src/*/rust/Cargo.toml")).read_text())["dependencies"]
    assert {*shipped_packages, *crates, "echarts"} <= listed_packages
    assert "Permission is hereby granted" in notices


def test_server_runs_unprivileged_in_a_root_with_only_glibc(
    prefix, minimal_environment, tiny_model, tmp_path
):
    """The layout of the Dockerfile's last stage."""
    if os.geteuid() != 0:
        pytest.skip("chroot requires root")
    shutil.copytree(prefix, tmp_path / "opt" / "forevec", symlinks=True)
    shutil.copytree(tiny_model, tmp_path / "models" / "tiny")
    library_paths = run_command("ldd", prefix / "bin" / "forevec", env=minimal_environment)
    for library in re.findall(r"\s(/(?:usr/)?lib\S+) \(", library_paths):
        (tmp_path / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, tmp_path / library[1:])
    run_command("chown", "-R", "10001", tmp_path)

    # Without /proc, the loader cannot resolve $ORIGIN.
    variables = ["LD_ORIGIN_PATH=/opt/forevec/bin", "FOREVEC_CACHE=/models/cache"]
    chroot = [shutil.which("chroot", path="/usr/sbin:/usr/bin"), "--userspec=10001:10001", tmp_path]
    launcher = tmp_path / "launch"
    command = shlex.join(map(str, ["env", "-i", *variables, *chroot, "/opt/forevec/bin/forevec"]))
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    with serve(launcher, "-m", "/models/tiny") as server, server.client() as client:
        assert client.call("GET", "/health").status == 200
        response = client.call("POST", "/v1/embeddings", {"input": "hello"})
        assert np.linalg.norm(response.json["data"][0]["embedding"]) == pytest.approx(1)
