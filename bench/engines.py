"""The benchmarked engines and their export cache."""

import hashlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from worker import Settings, Worker

BENCH_DIRECTORY = Path(__file__).parent
DRIVER = BENCH_DIRECTORY.parent / "build" / "bench" / "bench_driver"
GEMM_BENCHMARK = DRIVER.with_name("bench_ceiling")
BASELINE_PACKAGES = (
    "llama-cpp-python",
    "openvino",
    "nncf",
    "sentence-transformers",
    "transformers",
    "torch",
)


@dataclass(frozen=True)
class Engine:
    program: str
    precision: str

    def __str__(self) -> str:
        return f"{self.program}-{self.precision}"

    @property
    def is_baseline(self) -> bool:
        return self.program != "forevec"

    def make_settings(self, batch_size: int = 1, max_tokens: int = 1) -> Settings:
        """Returns the settings for `batch_size` prompts of at most `max_tokens` tokens."""
        if self.program == "openvino":
            return {"batch": batch_size, "hint": "LATENCY"}
        if self.program == "llama.cpp":
            return {"tokens": max(64, batch_size * max_tokens), "attention": "plain"}
        return {"batch": batch_size} if self.is_baseline else {}

    def get_alternative_settings(self, settings: Settings, prompt_count: int) -> Settings | None:
        if self.program == "llama.cpp":
            return settings | {"attention": "flash"}
        if self.program == "openvino" and prompt_count > 1:
            # Streams run batches concurrently, so they need several batches.
            return {
                "batch": min(int(settings["batch"]), max(1, prompt_count // 4)),
                "hint": "THROUGHPUT",
            }
        return None

    def start(self, model: Path, thread_count: int) -> Worker:
        command = (
            [sys.executable, BENCH_DIRECTORY / "peer.py", self.program]
            if self.is_baseline
            else [DRIVER]
        )
        command += [model, self.precision, str(thread_count)]
        if self.program in ("openvino", "llama.cpp"):
            command.append(export_model(self.program, model))
        return Worker(str(self), [str(argument) for argument in command])


PRECISIONS = {
    "forevec": ("int8", "bf16", "f32"),
    "openvino": ("int8", "bf16", "f32"),
    "llama.cpp": ("q8_0", "bf16"),
    "sentence-transformers": ("bf16", "f32"),
}
ENGINES = [
    Engine(program, precision) for program in PRECISIONS for precision in PRECISIONS[program]
]


def get_default_engine_names(has_bf16: bool) -> set[str]:
    """bf16 is slower than f32 on a CPU without bf16 instructions."""
    names = {"forevec-int8", "forevec-f32", "openvino-int8", "llama.cpp-q8_0"}
    if has_bf16:
        names |= {"forevec-bf16", "openvino-bf16", "llama.cpp-bf16", "sentence-transformers-bf16"}
    else:
        names.add("sentence-transformers-f32")
    return names


def format_versions(packages: tuple[str, ...]) -> str:
    return ", ".join(f"{package} {version(package)}" for package in packages)


def compute_digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def get_cache_directory(model: Path, packages: tuple[str, ...] = BASELINE_PACKAGES) -> Path:
    """Returns the export cache directory, keyed by `model` and the baseline package versions."""
    files = sorted((file.name, file.stat().st_mtime_ns) for file in model.glob("*.safetensors"))
    key = compute_digest((str(model), files, [version(package) for package in packages]))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache / "forevec-dev" / "bench" / key
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def export_model(program: str, model: Path) -> Path:
    directory = get_cache_directory(model) / program
    if not directory.exists():
        print(f"Exporting the model for {program}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            command = [
                sys.executable,
                str(BENCH_DIRECTORY / "export.py"),
                program,
                str(model),
                temporary_directory,
            ]
            if subprocess.run(command, stdout=sys.stderr).returncode != 0:
                raise SystemExit(
                    f"{model} cannot be exported for {program}: select others with --engine"
                )
            Path(temporary_directory).rename(directory)
    return directory


def measure_gemm_seconds(model: Path, thread_count: int, token_count: int) -> float:
    """Returns the time of forevec's int8 GEMMs alone."""
    return float(
        subprocess.check_output([GEMM_BENCHMARK, model, str(thread_count), str(token_count)])
    )
