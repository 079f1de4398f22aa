"""Compares forevec's embedding or training speed with others', or its int8 vectors with f32."""

import argparse
import os
import sys
from pathlib import Path

import joblib
from huggingface_hub import snapshot_download

from encoders import ENCODER_MODELS, ENCODER_PACKAGES, compare_encoders
from engines import BASELINE_PACKAGES, ENGINES, format_versions, get_default_engine_names
from fidelity import check_fidelity
from measurements import describe_machine, read_cpu_info, record_table
from speed import Comparison, describe_method, summarize_workloads
from training import TRAINERS, compare_training, get_default_trainers, read_rows
from workloads import (
    SLOW_WORKLOADS,
    WORKLOADS,
    load_example_corpus,
    load_public_corpus,
    make_workload,
)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_OFFLINE": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "PYTHONWARNINGS": "ignore",
    "TRANSFORMERS_VERBOSITY": "error",
}


def find_default_data() -> Path | None:
    directory = os.environ.get("FOREVEC_DATA")
    return Path(directory) if directory else None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("command", choices=("speed", "encoders", "fidelity", "training"))
    add("--model", action="append", help=f"an id or a directory; repeatable ({DEFAULT_MODEL})")
    add(
        "--data",
        type=Path,
        default=find_default_data(),
        help="a directory with nfcorpus, stsb and qa",
    )
    add(
        "--workload",
        action="append",
        choices=WORKLOADS + SLOW_WORKLOADS,
        help="repeatable (all but long)",
    )
    add("--engine", action="append", choices=[str(e) for e in ENGINES], help="repeatable")
    add("--trainer", action="append", choices=TRAINERS, help="repeatable")
    add("--scale", type=float, default=1, help="multiplies the number of texts (1)")
    add("--rounds", type=int, default=3, help="timed runs of each engine (3)")
    add("--threads", type=int, default=joblib.cpu_count(), help="for every engine (all cores)")
    arguments = parser.parse_args()
    if not all(number > 0 for number in (arguments.scale, arguments.rounds, arguments.threads)):
        parser.error("--scale, --rounds and --threads must be positive")
    return arguments


def resolve_model_directory(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    name, _, revision = model.partition("@")
    files = ["config.json", "model*.safetensors*", "special_tokens_map.json", "tokenizer*.json"]
    files += ["modules.json", "*sentence*.json", "1_Pooling/config.json"]
    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=files))
    except (OSError, ValueError) as error:
        raise SystemExit(f"{model} is not a directory and cannot be downloaded: {error}") from None


def main() -> int:
    arguments = parse_arguments()
    corpus = load_public_corpus(arguments.data) if arguments.data else load_example_corpus()
    default_models = ENCODER_MODELS if arguments.command == "encoders" else [DEFAULT_MODEL]
    models = {name: resolve_model_directory(name) for name in arguments.model or default_models}
    os.environ.update(WORKER_ENVIRONMENT)
    has_bf16 = "bf16" in read_cpu_info()
    thread_count, scale = arguments.threads, arguments.scale
    conditions = f"{thread_count} threads. Texts: {corpus.source}."
    print(f"{describe_machine()}; {conditions}")

    has_passed = True
    for name, model in models.items():
        print(f"\n{name}\n", flush=True)
        title = Path(name).name
        if arguments.command == "fidelity":
            has_passed &= check_fidelity(title, model, corpus, thread_count, scale)
            continue
        if arguments.command == "training":
            rows = read_rows(arguments.data, corpus)
            trainers = arguments.trainer or get_default_trainers(has_bf16)
            compare_training(model, rows, trainers, thread_count, scale, title=title)
            continue
        if arguments.command == "encoders":
            tables = compare_encoders(model, corpus, thread_count, arguments.rounds, scale)
            versions = format_versions(ENCODER_PACKAGES)
        else:
            engine_names = arguments.engine or get_default_engine_names(has_bf16)
            engines = [engine for engine in ENGINES if str(engine) in engine_names]
            workloads = {
                workload: make_workload(workload, corpus, model, scale)
                for workload in arguments.workload or WORKLOADS
            }
            tables = Comparison(model, engines, thread_count, arguments.rounds).run(workloads)
            title = ", ".join([title, *(arguments.workload or [])])
            versions = format_versions(BASELINE_PACKAGES)
        method = f"{describe_method(arguments.rounds)} {conditions} {versions}."
        print(method, end="\n\n")
        record_table(title, method, summarize_workloads(tables))
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
