"""The clang-tidy result cache never hides a warning."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CONFIG_TEMPLATE = "{Checks: '-*,%s', WarningsAsErrors: '*', HeaderFilterRegex: '.*'}"
FILES = {
    ".clang-tidy": CONFIG_TEMPLATE % "modernize-use-nullptr",
    "one.h": "typedef int Number;\n#ifdef ADD_WARNING\nint* flagged = 0;\n#endif\n",
    "one.cpp": '#include "one.h"\n',
}


def run_tidy(clone, changes=None, flags=""):
    """Checks a new clone. Returns the exit status and the total number of clang-tidy runs."""
    for directory in ("build", "cmake"):
        (clone / directory).mkdir(parents=True)
    for name, text in (FILES | (changes or {})).items():
        (clone / name).write_text(text)
    source = str(clone / "one.cpp")
    entry = {"directory": f"{clone}/build", "file": source, "command": f"c++ {flags} -c {source}"}
    (clone / "build" / "compile_commands.json").write_text(json.dumps([entry]))
    script = shutil.copy(ROOT / "cmake" / "tidy.py", clone / "cmake")
    status = subprocess.call([sys.executable, script], cwd=clone / "build")
    return status, len((clone.parent / "runs").read_text())


@pytest.fixture(autouse=True)
def cache_first_pass(tmp_path, monkeypatch):
    wrapper_script = tmp_path / "clang-tidy"
    real_executable = shutil.which("clang-tidy")
    wrapper_script.write_text(
        f'#!/bin/sh\necho >>"{tmp_path}/runs"\nexec "{real_executable}" "$@"\n'
    )
    wrapper_script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run_tidy(tmp_path / "first") == (0, 1)


def test_cached_pass_is_reused_in_another_clone(tmp_path):
    assert run_tidy(tmp_path / "second") == (0, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"changes": {"one.cpp": "int* flagged = 0;\n"}},
        {"changes": {"one.h": "int* flagged = 0;\n"}},
        {"changes": {".clang-tidy": CONFIG_TEMPLATE % "modernize-use-using"}},
        {"flags": "-DADD_WARNING"},
    ],
)
def test_changed_input_is_rechecked_and_failure_is_not_cached(tmp_path, change):
    assert run_tidy(tmp_path / "second", **change) == (1, 2)
    assert run_tidy(tmp_path / "third", **change) == (1, 3)
