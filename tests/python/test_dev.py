"""./dev in a temporary clone, with mocks of micromamba, Cargo, CMake and the executable."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TORCH_ENVIRONMENT = "src/backends/torch/environment.yml"
TOOLS = "bash cat cksum cp dirname flock ln mkdir mv nproc perl rm sleep touch tr"

MOCK_MICROMAMBA = """
while [[ $1 != --prefix ]]; do shift; done
echo "$2" >>"$HOME/created-environments"
mkdir -p "$2/bin"
sleep 0.2
[[ ! -e $HOME/offline ]] || exit 1
cp "$HOME/cmake" "$2/bin"
echo noise; cat
"""
MOCK_CMAKE = """
mkdir -p build
[[ -e build/forevec ]] || cp "$HOME/forevec" build
touch build/build.ninja
echo noise; cat
"""
MOCK_EXECUTABLE = """
printf '%s\\n' "$PWD" "$@"; cat; exit 7
"""


class Clone:
    def __init__(self, home, name):
        self.home = home
        self.root = home / name
        self.root.mkdir()
        for file in ("dev", "environment.yml", "CMakePresets.json"):
            shutil.copy(ROOT / file, self.root)
        (self.root / TORCH_ENVIRONMENT).parent.mkdir(parents=True)
        shutil.copy(ROOT / TORCH_ENVIRONMENT, self.root / TORCH_ENVIRONMENT)
        (home / "bin").mkdir()
        for tool in filter(None, map(shutil.which, TOOLS.split())):
            (home / "bin" / Path(tool).name).symlink_to(tool)
        for file, text in {
            "bin/micromamba": MOCK_MICROMAMBA,
            "bin/cargo": "",
            "cmake": MOCK_CMAKE,
            "forevec": MOCK_EXECUTABLE,
        }.items():
            (home / file).write_text("#!/usr/bin/env bash" + text)
            (home / file).chmod(0o755)

    def start_dev(self, *arguments):
        return subprocess.Popen(
            [Path(self.root.name) / "dev", *arguments],
            cwd=self.home,
            env={"HOME": self.home, "PATH": self.home / "bin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_dev(self, *arguments, stdin="", status=7):
        process = self.start_dev(*arguments)
        output, stderr = process.communicate(stdin)
        assert process.returncode == status, stderr
        return output, stderr

    def list_created_environments(self):
        log = self.home / "created-environments"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path.resolve(), "clone")


def test_run_forwards_directory_arguments_streams_and_status(clone):
    output, _ = clone.run_dev("run", "two words", "", "*", stdin="input")
    assert output.split("\n") == [str(clone.home), "two words", "", "*", "input"]


def test_environment_is_recreated_only_when_its_file_changes(clone):
    clone.run_dev("run")
    clone.run_dev("run")
    assert len(clone.list_created_environments()) == 1
    with (clone.root / "environment.yml").open("a") as file:
        file.write("  - eigen\n")
    clone.run_dev("run")
    assert len(clone.list_created_environments()) == 2


@pytest.mark.parametrize(
    ("arguments", "environments"),
    [
        ("embed train --device cpu", ["env"]),
        ("train --help", ["env"]),
        ("train instemb rows.csv", ["env", "torch-env"]),
        ("embed --device cuda:1", ["env", "torch-env"]),
        ("serve --device=torch-cpu", ["env", "torch-env"]),
    ],
)
def test_pytorch_is_installed_only_for_runs_that_need_it(clone, arguments, environments):
    clone.run_dev("run", *arguments.split())
    assert [Path(prefix).name for prefix in clone.list_created_environments()] == environments


def test_incomplete_environment_is_recreated(clone):
    (clone.home / "offline").touch()
    assert clone.run_dev("run", status=1)[0] == ""
    (clone.home / "offline").unlink()
    clone.run_dev("run")
    assert len(clone.list_created_environments()) == 2


@pytest.mark.parametrize("missing_tool", ["flock", "perl"])
def test_concurrent_calls_create_one_environment(clone, missing_tool):
    (clone.home / "bin" / missing_tool).unlink(missing_ok=True)
    if not any((clone.home / "bin" / tool).exists() for tool in ("flock", "perl")):
        pytest.skip(f"this system locks only with {missing_tool}")
    for process in [clone.start_dev("run") for _ in range(3)]:
        process.communicate()
        assert process.returncode == 7
    assert len(clone.list_created_environments()) == 1


def test_symlinked_environment_is_not_modified(clone):
    user_environment = clone.home / "user-env"
    (user_environment / "bin").mkdir(parents=True)
    shutil.copy(clone.home / "cmake", user_environment / "bin")
    (clone.root / ".dev").mkdir()
    (clone.root / ".dev" / "env").symlink_to(user_environment)
    clone.run_dev("run")
    assert clone.list_created_environments() == []
    assert list(user_environment.iterdir()) == [user_environment / "bin"]


def test_clone_path_with_spaces_uses_prefix_without_spaces(tmp_path):
    clone = Clone(tmp_path.resolve(), "my clone")
    clone.run_dev("run")
    clone.run_dev("run")
    [prefix] = clone.list_created_environments()
    assert " " not in prefix

    shutil.rmtree(clone.home / ".cache")
    clone.run_dev("run")


def test_missing_conda_and_python_prints_install_hint(clone):
    (clone.home / "bin" / "micromamba").unlink()
    assert "install Python 3 with pip" in clone.run_dev("run", status=1)[1]


def test_missing_cargo_names_rustup_before_creating_an_environment(clone):
    (clone.home / "bin" / "cargo").unlink()
    assert "install rustup" in clone.run_dev("run", status=1)[1]
    assert clone.list_created_environments() == []


@pytest.mark.parametrize("arguments", [[], ["bild"], ["exec"]])
def test_invalid_command_prints_usage_and_creates_nothing(clone, arguments):
    output, stderr = clone.run_dev(*arguments, status=2)
    assert (output, clone.list_created_environments()) == ("", [])
    assert "usage" in stderr
