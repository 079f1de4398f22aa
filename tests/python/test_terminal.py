"""No text from a user or a file can send a control character to the terminal."""

import json
import os
import random
import unicodedata

import pytest

# ESC, BEL, DEL, the C1 forms of CSI and OSC, a bidi override and isolate, and a line separator.
CONTROLS = "\x1b[2J\x07\x7f\x9b31m\x9d\u202e\u2066\u2028"
ESCAPED = r"\x1b[2J\x07\u007f\u009b31m\u009d\u202e\u2066\u2028"
BIDI_CONTROLS = set("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def find_controls(text):
    return {
        character
        for character in text.replace("\n", "")
        if character in BIDI_CONTROLS or unicodedata.category(character) in ("Cc", "Zl", "Zp")
    }


@pytest.fixture
def table(tmp_path):
    """A file with controls in its name, a header, its ids, its texts and its labels."""
    rows = [
        {"id": f"{row}{CONTROLS}", "text": f"parcel {row} {CONTROLS}", CONTROLS: 1}
        | {"label": f"{row % 2}{CONTROLS}"}
        for row in range(6)
    ]
    path = tmp_path / f"rows{CONTROLS}.json"
    path.write_text(json.dumps(rows))
    return path


@pytest.mark.parametrize("output", [[], ["--json"]], ids=["text", "json"])
def test_commands_escape_controls_in_both_streams(forevec, tiny_model, table, output):
    model = table.with_name(f"model{CONTROLS}")
    model.symlink_to(tiny_model)
    index = ["--db", table.with_name(f"index{CONTROLS}.db")]
    for arguments in [
        ["embed", table, "-i", CONTROLS],
        ["cluster", table, "-k", 2, "-i", CONTROLS],
        ["eval", table, "-i", CONTROLS],
        ["index", table, *index, "-i", CONTROLS],
        ["search", "parcel", *index],
        ["info", "--template", "{text}" + CONTROLS],
    ]:
        process = forevec(*arguments, "-m", model, *output)
        assert find_controls(process.stdout + process.stderr) == set(), arguments[0]
        assert "\\u202e" in process.stdout + process.stderr, arguments[0]


def test_error_message_shows_controls_as_escapes(forevec, table):
    message = forevec("embed", table, "--column", "missing", status=2).stderr
    assert f"rows{ESCAPED}.json" in message
    assert find_controls(message) == set()


def test_error_message_escapes_bytes_that_are_not_utf8(forevec):
    assert '"a\\x9bé"' in forevec(os.fsdecode(b"a\x9b" + "é".encode()), status=2).stderr


def test_json_output_keeps_the_value_of_escaped_strings(forevec, tiny_model, tmp_path):
    generator = random.Random(0)
    alphabet = [*map(chr, range(1, 0xB0)), *sorted(BIDI_CONTROLS), *"\u2028\u2029包🙂"]
    ids = ["id" + "".join(generator.choices(alphabet, k=20)) + "." for _ in range(100)]
    (tmp_path / "rows.json").write_text(json.dumps([{"id": key, "text": "a"} for key in ids]))
    stdout = forevec("embed", tmp_path / "rows.json", "-m", tiny_model).stdout
    assert find_controls(stdout) == set()
    assert [json.loads(line)["id"] for line in stdout.splitlines()] == ids


def test_scripts_and_joined_emoji_are_not_escaped(forevec):
    name = "می\u200cخواهم שלום 👩\u200d💻 café"
    assert name in forevec(name, status=2).stderr


def test_results_table_has_one_line_for_a_file_name_with_a_line_feed(forevec, tiny_model, table):
    path = table.rename(table.with_name("two\nlines.json"))
    _, line = forevec("eval", path, "-m", tiny_model).stdout.splitlines()
    assert line.startswith(r"two\x0alines.json")
