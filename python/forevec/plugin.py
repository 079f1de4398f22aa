"""The command `forevec-build-torch`."""

import os
import sys
from pathlib import Path

PATH = Path(__file__).with_name("libforevec-torch.so")
SOURCE_DIRECTORY = Path(__file__).with_name("sources") / "src" / "backends" / "torch" / "plugin"


def main() -> None:
    import argparse
    import importlib.util
    import shutil
    import subprocess
    import sysconfig
    import tempfile

    from . import _core

    argparse.ArgumentParser(
        prog="forevec-build-torch",
        description="Builds the plugin for training and CUDA against this Python's PyTorch. "
        "Run it again when PyTorch or forevec changes.",
    ).parse_args()

    # Searches the scripts directory first, because the environment may not be activated.
    search_path = os.pathsep.join(
        [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    )
    cmake = shutil.which("cmake", path=search_path)
    if cmake is None or importlib.util.find_spec("torch") is None:
        sys.exit("forevec-build-torch: it needs PyTorch and CMake: pip install torch cmake")
    if not os.access(PATH.parent, os.W_OK):
        sys.exit(f"forevec-build-torch: cannot write {PATH}: run it as the user who ran pip")

    with tempfile.TemporaryDirectory() as directory:
        job_count = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(_core.count_usable_cores()))
        for cmake_arguments in (
            ["-S", str(SOURCE_DIRECTORY), "-B", directory, f"-DPython_EXECUTABLE={sys.executable}"],
            ["--build", directory, "--target", "forevec-torch", "--parallel", job_count],
        ):
            if subprocess.call([cmake, *cmake_arguments]) != 0:
                sys.exit(
                    "forevec-build-torch: the build failed, as shown above. It needs make and a "
                    "C++20 compiler: on Debian and Ubuntu, install build-essential"
                )
        # Replaces the file atomically, because a running process may have it memory-mapped.
        Path(shutil.copy(Path(directory, PATH.name), PATH.with_suffix(".new"))).replace(PATH)
    print(f"Built {PATH}")
