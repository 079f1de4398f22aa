"""The build backend: runs scikit-build-core with the ./dev toolchain, then repairs the wheel."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

# These set the wheel's platform tag and bundle any missing shared library.
REPAIR_COMMANDS = {
    "linux": ["auditwheel", "repair"],
    "darwin": ["delocate.cmd.delocate_wheel"],
}


def activate_toolchain() -> None:
    dump_script = "import json, os; print(json.dumps(dict(os.environ)))"
    command = ["bash", "dev", "toolchain", sys.executable, "-c", dump_script]
    process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if process.returncode != 0:
        sys.exit("forevec: could not set up its compilers from conda-forge; the cause is above")
    os.environ.clear()
    os.environ.update(json.loads(process.stdout))


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if sys.platform not in REPAIR_COMMANDS:
        sys.exit("forevec builds on Linux and macOS. On Windows, use WSL")
    activate_toolchain()
    with (
        tempfile.TemporaryDirectory() as build_directory,
        tempfile.TemporaryDirectory() as repair_directory,
    ):
        unrepaired_wheel = Path(
            build_directory, build.build_wheel(build_directory, config_settings, metadata_directory)
        )
        repair_command = [sys.executable, "-m", *REPAIR_COMMANDS[sys.platform]]
        subprocess.run(
            [*repair_command, "--wheel-dir", repair_directory, unrepaired_wheel], check=True
        )
        [wheel] = Path(repair_directory).iterdir()
        return Path(shutil.move(wheel, Path(wheel_directory, wheel.name))).name
