"""Runs clang-tidy on each translation unit, unless the same content has passed in any clone.

usage: tidy.py [CLANG-TIDY OPTION...], in the build directory

As in ccache's direct mode, a digest of the tool, its settings and the source is the key of a
manifest of included files. A digest of those files is the key of a cached successful result.
"""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE_DIRECTORY = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forevec-dev" / "tidy"
)


def make_relative(text: str) -> str:
    return text.replace(f"{ROOT}/", "../").replace(f"{ROOT} ", ".. ")


def compute_digest(settings: str, files: list[Path]) -> str:
    digest = hashlib.sha256(make_relative(settings).encode())
    for file in files:
        digest.update(make_relative(str(file)).encode())
        digest.update(hashlib.sha256(file.read_bytes()).digest() if file.exists() else b"")
    return digest.hexdigest()


def check_source(source: Path, compile_command: str, options: list[str]) -> bool:
    start_time = time.time()
    tool = Path(shutil.which("clang-tidy") or "clang-tidy")
    settings = repr([tool.stat().st_size, tool.stat().st_mtime, options, compile_command])
    config_files = [
        parent / ".clang-tidy" for parent in source.parents if parent.is_relative_to(ROOT)
    ]
    manifest = CACHE_DIRECTORY / compute_digest(settings, [source, *config_files])

    if manifest.exists():
        files = [Path(line) for line in manifest.read_text().splitlines()]
        if (CACHE_DIRECTORY / compute_digest(manifest.name, files)).exists():
            return True

    with tempfile.NamedTemporaryFile() as dependency_file:
        # clang-tidy drops -MD and related options, but not those passed to the preprocessor.
        option = (
            f"--extra-arg=-Wp,-dependency-file,{dependency_file.name},-MT,source,-sys-header-deps"
        )
        if subprocess.call([tool, "--quiet", "-p", ".", *options, option, source]) != 0:
            return False
        names = shlex.split(Path(dependency_file.name).read_text().replace("\\\n", ""))[1:]

    files = [Path(make_relative(name)) for name in names]
    # A file modified after `start_time` may differ from the content that was checked.
    if all(file.stat().st_mtime < start_time for file in files):
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        (CACHE_DIRECTORY / compute_digest(manifest.name, files)).touch()
        manifest.write_text("\n".join(map(str, files)))
    return True


def main(options: list[str]) -> int:
    commands = {
        Path(entry["file"]): entry["command"]
        for entry in json.loads(Path("compile_commands.json").read_text())
        # Skip nanobind's runtime and the generated files.cpp.
        if "nanobind" not in entry["file"] and Path(entry["file"]).name != "files.cpp"
    }
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        results = list(pool.map(check_source, commands, commands.values(), repeat(options)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
