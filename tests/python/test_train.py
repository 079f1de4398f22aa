"""`forevec train`: data, schedule, log, checkpoints and failures."""

import gzip
import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tiny import copy_with_nan

WORDS = [
    "parcel",
    "food",
    "service",
    "cold",
    "slow",
    "late",
    "query",
    "passage",
    "text",
    "search",
    "wrong",
    "never",
]
ROWS = [
    {"instruction": f"What {b}?", "input": f"The {a} was {b}.", "output": " ".join([b] * (1 + i))}
    for a in WORDS[:4]
    for i, b in enumerate(WORDS)
]
TRAINED_FILES = ["adapter_model.safetensors", "forevec.safetensors"]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_log(directory, key="loss"):
    lines = map(json.loads, (directory / "log.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_beir(directory):
    """Each query shares a word with its relevant document, and with no other."""
    write_rows(directory / "corpus.jsonl", [{"_id": w, "text": f"about the {w}"} for w in WORDS])
    write_rows(directory / "queries.jsonl", [{"_id": w, "text": f"{w}, the"} for w in WORDS])
    (directory / "qrels").mkdir()
    qrels = "query-id\tcorpus-id\tscore\n" + "".join(f"{w}\t{w}\t1\n" for w in WORDS)
    for split in ["train", "test"]:
        (directory / "qrels" / f"{split}.tsv").write_text(qrels)
    return directory


@pytest.fixture(scope="module")
def train_arguments(tiny_model, tmp_path_factory):
    """The arguments of a three-epoch run with dropout, without the output option."""
    rows = write_rows(tmp_path_factory.mktemp("rows") / "rows.jsonl", ROWS)
    options = "--steps 36 --batch-size 4 --validate-every 12 --threads 2 --learning-rate 3e-3"
    return ["train", "instemb", rows, "-m", tiny_model, *options.split(), "--dropout=0.1"]


@pytest.fixture(scope="module")
def uninterrupted_run(forevec, train_arguments, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken") / "out"
    return output, json.loads(forevec(*train_arguments, "-o", output, "--json").stdout)


@pytest.fixture(scope="module")
def interrupt_training(executable_path, environment, train_arguments):
    """Starts training and sends `signal_number` after the third step."""

    def run(output, signal_number, *options):
        command = [executable_path, *train_arguments, "-o", output, *options]
        log = Path(f"{output}.training") / "log.jsonl"
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as child:
            while child.poll() is None and not (log.exists() and '"step": 3,' in log.read_text()):
                time.sleep(0.001)
            child.send_signal(signal_number)
            stderr = child.communicate()[1]
        assert child.returncode == -signal_number, stderr
        assert not output.exists()
        return stderr

    return run


@pytest.fixture(scope="module")
def interrupted_directory(interrupt_training, tmp_path_factory):
    """The run directory left by SIGINT."""
    output = tmp_path_factory.mktemp("stopped") / "out"
    assert "--resume" in interrupt_training(output, signal.SIGINT)
    return Path(f"{output}.training")


def assert_same_run(output, reference):
    assert all(
        (output / name).read_bytes() == (reference / name).read_bytes() for name in TRAINED_FILES
    )
    for key in ["loss", "validation_loss"]:
        steps = [[(x["step"], x[key]) for x in read_log(run, key)] for run in (output, reference)]
        assert steps[0] == steps[1]
    assert list(output.parent.iterdir()) == [output]


def test_training_reduces_validation_loss_and_logs_it(uninterrupted_run, tiny_model):
    output, summary = uninterrupted_run
    assert (summary["steps"], summary["examples"]) == (36, 144)
    validations = read_log(output, "validation_loss")
    assert [line["step"] for line in validations] == [0, 12, 24, 36]
    assert summary["validation_loss"] == pytest.approx(validations[-1]["validation_loss"])
    assert summary["validation_loss"] < summary["first_validation_loss"]

    curves = ElementTree.parse(output / "loss.svg").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [36, 4]


def test_log_reports_supervised_fraction_per_look_ahead_token(forevec, tiny_model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", ROWS[:4])
    forevec("train", "instemb", rows, "-m", tiny_model, "-o", tmp_path / "out", "--look-ahead", 8)
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    outputs = [tokenizer.encode(row["output"] + '"', add_special_tokens=False) for row in ROWS[:4]]
    fractions = [np.mean([len(output) > position for output in outputs]) for position in range(8)]
    assert 0 < fractions[3] < 1
    assert [line["supervised"] for line in read_log(tmp_path / "out")] == [fractions]


def test_only_rows_with_instruction_get_reconstruction_examples(forevec, tiny_model, tmp_path):
    def run_first_step(instruction, *options):
        rows = [row | {"instruction": instruction} for row in ROWS[:6]]
        command = ["train", "instemb", write_rows(tmp_path / "rows.jsonl", rows), "-m", tiny_model]
        forevec(*command, "--answer-weight=0", *options, "-o", tmp_path / "out", "--overwrite")
        return [read_log(tmp_path / "out")[0][key] for key in ["examples", "loss"]]

    assert run_first_step("") == run_first_step("", "--restate", 0)
    with_reconstruction, without_reconstruction = (
        run_first_step("Why?"),
        run_first_step("Why?", "--restate", 0),
    )
    assert with_reconstruction[0] == without_reconstruction[0] == 6
    assert with_reconstruction[1] != without_reconstruction[1]


def test_trained_embedder_runs_without_plugin(uninterrupted_run, embed, tiny_model):
    no_plugin = {"FOREVEC_TORCH_PLUGIN": "/nowhere"}
    f32_vectors, int8_vectors = (
        embed(uninterrupted_run[0], WORDS, "-i", "Why?", precision=p, env=no_plugin)
        for p in ["f32", "int8"]
    )
    assert (f32_vectors * int8_vectors).sum(-1).min() > 0.99
    assert not np.allclose(
        f32_vectors,
        embed(uninterrupted_run[0], WORDS, "-i", "Why?", "--positions", "anchor"),
        atol=0.01,
    )


def test_killed_run_resumes_to_identical_weights(
    forevec, train_arguments, interrupt_training, uninterrupted_run, tmp_path
):
    interrupt_training(tmp_path / "out", signal.SIGKILL, "--save-minutes", "0")
    assert "Resuming" in forevec(*train_arguments, "-o", tmp_path / "out", "--resume").stderr
    assert_same_run(tmp_path / "out", uninterrupted_run[0])


def test_sigint_checkpoint_is_intact_after_disk_full_error(
    forevec,
    executable_path,
    environment,
    train_arguments,
    interrupted_directory,
    uninterrupted_run,
    tmp_path,
):
    run_directory = shutil.copytree(interrupted_directory, tmp_path / "out.training")
    original_state = read_directory(run_directory / "checkpoint")
    assert json.loads(original_state["state.json"])["steps"] == read_log(run_directory)[-1]["step"]

    max_file_bytes = len(original_state["state.safetensors"]) // 2
    failed_process = subprocess.run(
        [
            executable_path,
            *train_arguments,
            "-o",
            tmp_path / "out",
            "--resume",
            "--save-minutes",
            "0",
        ],
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)
        ),
        env=environment,
        capture_output=True,
        text=True,
    )
    assert failed_process.returncode == 1
    assert "cannot write" in failed_process.stderr
    assert read_directory(run_directory / "checkpoint") == original_state

    forevec(*train_arguments, "-o", tmp_path / "out", "--resume")
    assert_same_run(tmp_path / "out", uninterrupted_run[0])


def test_resume_rejects_changed_options_recipe_or_data(
    forevec, train_arguments, interrupted_directory, tmp_path
):
    run_directory = shutil.copytree(interrupted_directory, tmp_path / "out.training")
    original_state = (
        read_directory(run_directory / "checkpoint"),
        (run_directory / "log.jsonl").read_text(),
    )
    other_rows = write_rows(tmp_path / "other.jsonl", [*ROWS[:-1], ROWS[-1] | {"output": "no"}])
    for arguments, message in [
        (train_arguments, "unfinished run"),
        ([*train_arguments, "--resume", "--seed", 1], '--seed was "0", and is now "1"'),
        ([*train_arguments, "--resume", "--template", "plain"], "recipe has changed"),
        ([*train_arguments[:2], other_rows, *train_arguments[3:], "--resume"], "data has changed"),
    ]:
        assert message in forevec(*arguments, "-o", tmp_path / "out", status=2).stderr
    assert (
        read_directory(run_directory / "checkpoint"),
        (run_directory / "log.jsonl").read_text(),
    ) == original_state

    (run_directory / "checkpoint" / "state.json").write_text('{"format": 2}')
    assert (
        "format 1" in forevec(*train_arguments, "--resume", "-o", tmp_path / "out", status=2).stderr
    )


def test_existing_output_requires_overwrite(forevec, train_arguments, uninterrupted_run):
    assert "--overwrite" in forevec(*train_arguments, "-o", uninterrupted_run[0], status=2).stderr
    assert list(uninterrupted_run[0].parent.iterdir()) == [uninterrupted_run[0]]


def test_nan_loss_stops_training_and_preserves_checkpoint(forevec, tiny_model, tmp_path):
    model = copy_with_nan(tiny_model, tmp_path / "model", "~")
    rows = write_rows(tmp_path / "rows.jsonl", [*ROWS[:5], ROWS[5] | {"input": "~"}])
    options = ["--order", "file", "--batch-size", "2", "--save-minutes", "0", "--precision", "f32"]
    options += ["--answer-weight", "0"]  # The LM head is the embedding table, so it has the NaN.
    options += ["--restate", "0"]  # Otherwise a step may read the next batch's inputs.

    run = forevec("train", "instemb", rows, "-m", model, "-o", tmp_path / "out", *options, status=1)
    assert "not finite at step 3" in run.stderr
    checkpoint = tmp_path / "out.training" / "checkpoint"
    assert json.loads((checkpoint / "state.json").read_text())["steps"] == 2
    assert all(np.isfinite(x).all() for x in load_file(checkpoint / "state.safetensors").values())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("objective", "valid_row", "invalid_row", "message"),
    [
        ("instemb", ROWS[0], {"input": "a"}, 'line 2 has nothing in the column "output"'),
        ("answer", ROWS[0], ROWS[1] | {"input": " "}, 'line 2 has nothing in the column "input"'),
        ("instemb", ROWS[0], ROWS[1] | {"output": ["a"]}, "line 2 has"),
        ("instemb", ROWS[0], ROWS[1] | {"instruction": "z " * 600}, "line 2: the template and"),
        ("instemb", {"question": "a", "input": "b", "output": "c"}, {}, '"instruction"'),
        ("contrastive", {"query": "a", "positive": "b"}, {"query": "a"}, "line 2 has no positive"),
        ("contrastive", {"query": "a", "positive": ["b", ""]}, {}, "line 1 has an empty text"),
    ],
)
def test_invalid_row_is_rejected_before_training(
    forevec, tiny_model, tmp_path, objective, valid_row, invalid_row, message
):
    rows = write_rows(tmp_path / "rows.jsonl", [valid_row, invalid_row])
    run = forevec("train", objective, rows, "-m", tiny_model, "-o", tmp_path / "out", status=2)
    assert message in run.stderr
    assert list(tmp_path.iterdir()) == [rows]


def test_minutes_option_ends_run_and_decays_learning_rate(forevec, train_arguments, tmp_path):
    forevec(
        *train_arguments[:5],
        "--minutes",
        0.05,
        "--batch-size",
        2,
        "--warm-up",
        0,
        "-o",
        tmp_path / "out",
    )
    log = read_log(tmp_path / "out")
    assert all(line["seconds"] < 3 for line in log[:-1])
    rates = [line["learning_rate"] for line in log]
    assert rates == sorted(set(rates), reverse=True)


def test_continued_training_starts_from_saved_weights(
    forevec, train_arguments, uninterrupted_run, tmp_path
):
    zero_rate_options = ["--steps", "1", "--learning-rate", "0", "--look-ahead-rate", "0"]
    forevec(
        *train_arguments[:3], "-m", uninterrupted_run[0], *zero_rate_options, "-o", tmp_path / "out"
    )
    for name in [*TRAINED_FILES, "forevec.json"]:
        assert (tmp_path / "out" / name).read_bytes() == (uninterrupted_run[0] / name).read_bytes()


def test_fixed_instruction_disables_reconstruction_by_default(forevec, train_arguments, tmp_path):
    options = ["--answer-weight", 0, "--steps", 1, "-i", "Why?"]
    forevec(*train_arguments[:5], *options, "-o", tmp_path / "first")
    losses = []
    for options in [[], ["--restate", 0], ["--restate", 0.33]]:
        continue_options = [
            "-m",
            tmp_path / "first",
            "--steps",
            1,
            "-o",
            tmp_path / "out",
            "--overwrite",
        ]
        forevec(*train_arguments[:3], *continue_options, *options)
        losses.append(read_log(tmp_path / "out")[0]["loss"])
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_answers_file_trains_like_the_joined_table(forevec, tiny_model, tmp_path, extension):
    texts = [{"key": f"@k{n}", "body": row["input"]} for n, row in enumerate(ROWS[:6])]
    write_rows(tmp_path / "texts.jsonl", [*texts, {"key": "blank", "body": ""}])
    options = ["texts.jsonl", "--column=body", "--id-column=key", "-m", tiny_model]
    for name in {"answers.jsonl", f"answers.{extension}"}:
        forevec(
            "embed", *options, "-i", "Why?", "-i", "Who?", "--answers=2", "-o", name, cwd=tmp_path
        )
    inputs = {row["key"]: row["body"] for row in texts}
    rows = [
        {
            "input": inputs[row["id"]],
            "instruction": row["instruction"],
            "output": row["answers"][0]["word"],
        }
        for row in map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
        if row.get("answers")
    ]
    assert len(rows) == 12
    table = write_rows(tmp_path / "rows.jsonl", rows)
    forevec("train", "instemb", table, "-m", tiny_model, "-o", tmp_path / "expected")
    command = ["train", "instemb", *options, f"--answers=answers.{extension}", "-o", "actual"]
    forevec(*command, cwd=tmp_path)
    for name in TRAINED_FILES:
        assert (tmp_path / "actual" / name).read_bytes() == (
            tmp_path / "expected" / name
        ).read_bytes()

    write_rows(tmp_path / "texts.jsonl", texts[1:])
    assert 'the id "@k0"' in forevec(*command, "--overwrite", cwd=tmp_path, status=2).stderr


def test_paper_preset_sets_recipe_and_full_tuning(forevec, train_arguments, tmp_path):
    forevec(*train_arguments[:5], "--preset", "paper", "--steps", 1, "-o", tmp_path / "out")
    recipe = json.loads((tmp_path / "out" / "forevec.json").read_text())
    assert "chat" in recipe["documents"]["instructed"][0]
    assert (recipe["eos"], recipe["look_ahead"]) == (True, 8)
    assert (tmp_path / "out" / "model.safetensors").exists()


def test_beir_directory_provides_positives_and_bm25_negatives(forevec, tiny_model, tmp_path):
    """With batch size 1, the loss is positive only with a hard negative."""
    directory = write_beir(tmp_path / "beir")
    losses = []
    for negatives in [0, 2]:
        options = ["--negatives", negatives, "--batch-size", 1, "-o", tmp_path / str(negatives)]
        forevec("train", "contrastive", directory, "-m", tiny_model, "--method", "va", *options)
        losses.append([line["loss"] for line in read_log(tmp_path / str(negatives))])
    assert losses[0] == [0] * len(WORDS)
    assert min(losses[1]) > 0


def test_ablation_study_prints_and_caches_tables(
    executable_path, environment, tiny_model, tmp_path
):
    data = tmp_path / "data"
    write_beir(data / "scifact")
    rows = write_rows(data / "qa" / "train.jsonl", ROWS)
    rows.with_suffix(".jsonl.gz").write_bytes(gzip.compress(rows.read_bytes()))
    rows.unlink()
    pairs = [{"sentence1": "food", "sentence2": w, "score": i} for i, w in enumerate(WORDS)]
    write_rows(data / "stsb" / "test.jsonl", pairs)
    for task, (a, b) in {
        "reviews": ("food", "service"),
        "tweets": ("sentiment", "airline"),
    }.items():
        texts = [{"text": w, "labels": {a: i % 2, b: i % 3}} for i, w in enumerate(WORDS)]
        write_rows(data / "aspects" / task / "test.jsonl", texts)

    script = Path(__file__).parents[2] / "bench" / "ablations.py"
    command = [sys.executable, script, data, "--model", tiny_model, "--work", tmp_path, "--steps=1"]
    command += ["--row=long-1", "--row=scifact", "--program"]
    first, second_output = (
        subprocess.check_output([*command, path], env=environment, text=True)
        for path in [executable_path, "/nowhere"]
    )
    assert [line.count("|") for line in first.split("\n") if line] == [5, 5, 5, 3, 3, 3]
    assert second_output == first
