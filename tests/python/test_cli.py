"""CLI behavior: options, error messages, exit statuses and interrupted jobs."""

import contextlib
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

LINES = "".join(f"row {number}\n" for number in range(3500))


@pytest.fixture
def working_directory(tmp_path):
    directory = tmp_path / "work"
    directory.mkdir()
    (directory / "in.txt").write_text(LINES)
    return directory


@pytest.fixture
def options(tiny_model):
    return ["-m", tiny_model, "--precision", "f32", "--template", "plain"]


@pytest.fixture
def run_embed(forevec, options, working_directory):
    return lambda *arguments, **run_options: forevec(
        "embed", *arguments, *options, cwd=working_directory, **run_options
    )


@pytest.fixture
def start_embed(executable_path, environment, options, working_directory):
    def start_embed(*arguments, **run_options):
        run_options = {
            "stdin": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "env": environment,
        } | run_options
        command = [executable_path, "embed", *arguments, *options]
        return subprocess.Popen(command, cwd=working_directory, text=True, **run_options)

    return start_embed


def read_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def test_help_and_version(forevec):
    assert forevec("--version").stdout.startswith("forevec 0.")
    assert "embed" in forevec("--help").stdout
    assert "--instruction" in forevec("embed", "--help").stdout
    assert "--help" in forevec(status=2).stderr
    assert "not a command" in forevec("embde", status=2).stderr
    assert "forevec embed:" not in forevec("embed", "--colour", status=2).stderr


def test_help_lists_common_options_first_and_recipe_options_last(forevec):
    commands = re.findall(r"^  (\w+)  +[A-Z]", forevec("--help").stdout, re.MULTILINE)
    assert {"embed", "info"} < set(commands)
    for command in commands:
        sections = re.findall(
            r"^([A-Z][a-z ]+):\n((?: .*\n)+)", forevec(command, "--help").stdout, re.MULTILINE
        )
        section_by_option = {
            option: title
            for title, body in sections
            for option in re.findall(r"^ {2}(?:-\w,)? {5,8}(--[\w-]+)", body, re.MULTILINE)
        }
        titles = list(dict.fromkeys(section_by_option.values()))
        assert (titles[0], titles[-1]) == ("Options", "Recipe"), command
        for option in section_by_option.keys() & {"--instruction", "--output", "--db", "--json"}:
            assert section_by_option[option] == "Options", (command, option)
        assert section_by_option["--template"] == "Recipe", command


@pytest.mark.parametrize("command", ["embed", "info", "serve"])
def test_empty_model_option_is_rejected(forevec, command):
    process = forevec(command, "-m", "", "--device", "none", status=2)
    assert "--model is empty" in process.stderr


def test_info_fingerprint_matches_embed_summary(forevec, run_embed, options):
    info = json.loads(forevec("info", "--json", *options).stdout)
    assert info["fingerprint"] in forevec("info", *options).stdout
    texts = ["--text", "a", "--text", "", "--text", "long " * 50]
    process = run_embed(*texts, "--max-tokens", 32, "-o", "a.npy", "--json")
    summary = json.loads(process.stdout)
    assert (summary["rows"], summary["empty_rows"], summary["long_rows"]) == (3, 1, 1)
    for part in ["3 rows", "1 empty row", "1 text over the window, split", info["fingerprint"]]:
        assert part in process.stderr


@pytest.mark.parametrize("value", ["[a,b]", "[[aa]]", "[]", "{}", "%%", "++", "--", "-x", "--help"])
def test_option_value_with_special_characters_is_literal(run_embed, value):
    inline_output = run_embed("-i", value, "--text", value).stdout
    assert json.loads(inline_output)["instruction"] == value
    assert inline_output == run_embed("-i", value, "-", "--format", "lines", stdin=value).stdout


def edit_config(model, **changes):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | changes))


MODEL_CORRUPTIONS = {
    "no directory": shutil.rmtree,
    "mamba": lambda model: edit_config(model, model_type="mamba", architectures=["Mamba"]),
    "truncated": lambda model: os.truncate(model / "model.safetensors", 50_000),
    "shape": lambda model: edit_config(model, intermediate_size=128),
}


def assert_rejected(forevec, working_directory, arguments, message, stdin=""):
    (working_directory / "old.npy").write_text("old")
    original_files = read_directory(working_directory)
    process = forevec("embed", *arguments, cwd=working_directory, status=2, stdin=stdin)
    assert message in process.stderr
    assert (process.stdout, process.stderr.count("\n")) == ("", 1)
    assert read_directory(working_directory) == original_files


@pytest.mark.parametrize("message", MODEL_CORRUPTIONS)
def test_corrupt_model_leaves_files_unchanged(forevec, tiny_model, working_directory, message):
    model = shutil.copytree(tiny_model, working_directory.parent / "model")
    MODEL_CORRUPTIONS[message](model)
    assert_rejected(forevec, working_directory, ["in.txt", "-m", model, "-o", "old.npy"], message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.txt", "--layers", "3"], "layers 0 to 2"),
        (["in.txt", "--template", "no text here"], "{text}"),
        (["-", "--max-tokens", "64", "--overflow", "error"], "standard input: line 3501"),
        (["-", "--format", "csv", "--no-header"], "standard input: line 3501 has 2 field(s)"),
    ],
)
def test_error_after_model_load_leaves_files_unchanged(
    forevec, tiny_model, working_directory, arguments, message
):
    arguments = [*arguments, "-m", tiny_model, "-o", "old.npy"]
    assert_rejected(
        forevec, working_directory, arguments, message, stdin=LINES + "long " * 99 + ",b"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no input"),
        (["missing.csv"], "cannot read missing.csv"),
        (["empty.txt"], "empty.txt has no rows"),
        (["late.txt", "-o", "old.npy"], "late.txt: line 3501 is not UTF-8"),
        (["--text", "caf\udce9"], "--text 1 is not valid UTF-8"),
        (["in.txt", "-i", "caf\udce9"], "--instruction is not valid UTF-8"),
        (["--text", "two", "words"], "quote a text"),
        (["in.txt", "-o", "missing/a.npy"], "cannot write missing/a.npy"),
        (["in.txt", "-o", "directory.npy"], "not a file"),
        (["in.txt", "-o", "a.xlsx"], "must end in"),
        (["in.txt", "-o", "link.jsonl"], "both input and output"),
        (["in.txt", "--resume"], "--output"),
        (["in.txt", "--threads", "0"], "an integer"),
        (["in.txt", "--dtype", "int4"], "float32, float16, int8, binary"),
        (["in.txt", "--encoding", "klingon"], "--encoding klingon is unknown"),
        (["in.txt", "--method", "va", "--method", "wva"], "only once"),
        (["in.txt", "--colour"], "--colour"),
    ],
)
def test_input_and_output_are_checked_before_the_model(
    forevec, working_directory, arguments, message
):
    (working_directory / "empty.txt").write_text("\n")
    (working_directory / "late.txt").write_bytes(LINES.encode() + b"caf\xe9")
    (working_directory / "directory.npy").mkdir()
    (working_directory / "link.jsonl").hardlink_to(working_directory / "in.txt")
    assert_rejected(forevec, working_directory, [*arguments, "-m", "./no-such-model"], message)


def test_overlong_last_text_is_rejected_before_embedding(forevec, tiny_model, working_directory):
    (working_directory / "in.txt").write_text(LINES + "long " * 99)
    arguments = ["in.txt", "-m", tiny_model, "--max-tokens", 64, "--overflow", "error"]
    assert_rejected(forevec, working_directory, arguments, "in.txt: line 3501")


def interrupt_job(start_embed, working_directory, output, signal_number):
    """Sends `signal_number` to a job that has checkpointed and is waiting for more input."""
    with start_embed("-", "-o", output) as process:
        process.stdin.write(LINES[:-100])
        process.stdin.flush()
        while not (working_directory / f"{output}.resume").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert process.wait() == -signal_number
        assert not (working_directory / output).exists()
        return process.stderr.read()


@pytest.mark.parametrize("extension", ["npy", "jsonl", "csv", "parquet"])
def test_killed_job_resumes_to_identical_output(
    run_embed, start_embed, working_directory, extension
):
    uninterrupted_output, resumed_output = f"whole.{extension}", f"resumed.{extension}"
    expected_summary = json.loads(run_embed("in.txt", "-o", uninterrupted_output, "--json").stdout)
    interrupt_job(start_embed, working_directory, resumed_output, signal.SIGKILL)
    resumed_summary = json.loads(
        run_embed("-", "-o", resumed_output, "--resume", "--json", stdin=LINES).stdout
    )
    assert 0 < resumed_summary["resumed_rows"] < resumed_summary["rows"]
    assert resumed_summary["tokens"] == expected_summary["tokens"]
    assert (working_directory / resumed_output).read_bytes() == (
        working_directory / uninterrupted_output
    ).read_bytes()
    assert not list(working_directory.glob("*.partial")) + list(working_directory.glob("*.resume"))


def test_resume_rejects_changed_input_or_recipe(run_embed, start_embed, working_directory):
    assert "--resume" in interrupt_job(start_embed, working_directory, "a.npy", signal.SIGINT)
    resume_options = ["-", "-o", "a.npy", "--resume"]
    for stdin in ["x" + LINES, "row 0\n"]:
        assert "input has changed" in run_embed(*resume_options, stdin=stdin, status=2).stderr
    for change in [["-i", "Why?"], ["--layers", "0"], ["--dtype", "int8"], ["--max-tokens", "99"]]:
        assert "recipe" in run_embed(*resume_options, *change, stdin=LINES, status=2).stderr
    assert "resumed after" in run_embed(*resume_options, stdin=LINES).stderr


@pytest.mark.parametrize("suffix", ["partial", "resume"])
def test_corrupt_interrupted_job_is_not_resumed_and_allows_a_fresh_run(
    run_embed, start_embed, working_directory, suffix
):
    run_embed("in.txt", "-o", "expected.npy")
    interrupt_job(start_embed, working_directory, "a.npy", signal.SIGKILL)
    with (working_directory / f"a.npy.{suffix}").open("r+b") as file:
        file.seek(140)
        file.write(b'"garbage')
    assert "corrupt" in run_embed("in.txt", "-o", "a.npy", "--resume", status=2).stderr
    assert not (working_directory / "a.npy").exists()
    run_embed("in.txt", "-o", "a.npy")
    assert (working_directory / "a.npy").read_bytes() == (
        working_directory / "expected.npy"
    ).read_bytes()


def overwrite_preserving_time(path):
    status = path.stat()
    with path.open("r+") as file:
        file.seek(status.st_size - 4)
        file.write("odd")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 999), overwrite_preserving_time])
def test_input_that_changes_during_a_job_gives_no_output(start_embed, working_directory, change):
    (working_directory / "in.txt").write_text(LINES * 8)
    with start_embed("in.txt", "-o", "a.npy") as process:
        while not (working_directory / "a.npy.partial").exists():
            assert process.poll() is None
            time.sleep(0.001)
        change(working_directory / "in.txt")
        assert "changed while it was in use" in process.stderr.read()
    assert process.returncode == 2
    assert list(read_directory(working_directory)) == ["in.txt"]


def test_job_resumes_after_disk_full_error(run_embed, start_embed, working_directory):
    run_embed("in.txt", "-o", "a.npy")
    uninterrupted_output = (working_directory / "a.npy").read_bytes()
    (working_directory / "a.npy").write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    with start_embed("in.txt", "-o", "a.npy", preexec_fn=limit_file_size) as process:
        assert "cannot write a.npy" in (message := process.stderr.read())
    assert (process.returncode, "--resume" in message) == (1, True)
    assert (working_directory / "a.npy").read_text() == "old"

    (working_directory / "longer.txt").write_text(LINES + "one more")
    assert (
        "input has changed" in run_embed("longer.txt", "-o", "a.npy", "--resume", status=2).stderr
    )
    assert "resumed after" in run_embed("in.txt", "-o", "a.npy", "--resume").stderr
    assert (working_directory / "a.npy").read_bytes() == uninterrupted_output


def test_rows_keep_their_order_across_chunks(run_embed, working_directory, embed, tiny_model):
    run_embed("in.txt", "-o", "a.npy")
    row_indices = [0, 1023, 1024, 2500, 3499]
    expected = embed(tiny_model, [f"row {number}" for number in row_indices], "--template", "plain")
    np.testing.assert_allclose(
        np.load(working_directory / "a.npy")[row_indices], expected, atol=1e-5
    )


def test_closed_output_pipe_exits_with_sigpipe_and_no_message(start_embed):
    with start_embed("in.txt", stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == "1"
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == -signal.SIGPIPE


def test_progress_bar_is_shown_only_on_terminal(run_embed, start_embed, environment):
    assert "\x1b" not in run_embed("in.txt", "-o", "a.npy").stderr
    primary_fd, secondary_fd = pty.openpty()
    terminal_output = b""
    with start_embed(
        "in.txt", "-o", "a.npy", stderr=secondary_fd, env=environment | {"TERM": "xterm"}
    ):
        os.close(secondary_fd)
        with contextlib.suppress(OSError):  # Linux raises EIO when the pty is closed.
            while chunk := os.read(primary_fd, 4096):
                terminal_output += chunk
    os.close(primary_fd)
    assert b"Embedding [" in terminal_output
    assert b"\r\x1b[KEmbedded 3500 rows" in terminal_output
