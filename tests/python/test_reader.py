"""The shared table reader, as used by `cluster` and `eval`."""

import csv
import json
import subprocess
import sys

import openpyxl
import pytest

TEXTS = ["late parcel", "billed twice", "app froze", "lost parcel", "double bill", "app crashed"]
LABELS = ["delivery", "billing", "app"] * 2
ROWS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]


@pytest.fixture
def run_command(forevec, tiny_model, tmp_path):
    options = ["-m", tiny_model, "--precision", "f32", "--template", "plain"]
    return lambda *arguments, **run_options: forevec(
        *arguments, *options, cwd=tmp_path, **run_options
    )


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "header",
    [
        'id,text\nNumber,Why?\n"{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}"\n',
        "Respondent ID,text\n,Response\n",
    ],
)
def test_survey_header_rows_are_not_embedded(run_command, tmp_path, header):
    (tmp_path / "in.csv").write_text(header + "1,late\n2,lost\n")
    assert len(run_command("embed", "in.csv").stdout.splitlines()) == 2


def test_first_row_without_a_respondent_id_is_data(run_command, tmp_path):
    (tmp_path / "in.csv").write_text("Respondent ID,text\n,Great service\n2,Slow\n")
    assert len(run_command("embed", "in.csv").stdout.splitlines()) == 2


def test_header_with_an_unnamed_index_is_not_a_title(run_command, tmp_path):
    (tmp_path / "in.csv").write_text(",message,type\nMonday,hello,text\nFriday,bye,image\n")
    assert "message" in run_command("embed", "in.csv", status=2).stderr


def test_wildcard_does_not_match_the_input_directory(run_command, tmp_path):
    (tmp_path / "d" / "sub").mkdir(parents=True)
    for name in ["top", "sub/nested"]:
        (tmp_path / "d" / f"{name}.jsonl").write_text(
            format_json_lines([{"id": name, "text": "a"}])
        )
    assert json.loads(run_command("embed", "d", "--exclude", "*/*.jsonl").stdout)["id"] == "top"


def test_cluster_keeps_each_value_of_repeated_columns(run_command, tmp_path):
    lines = [f"{text},a{index},b{index}\n" for index, text in enumerate(TEXTS)]
    (tmp_path / "in.csv").write_text("text,Tag,Tag\n" + "".join(lines))
    run_command("cluster", "in.csv", "-k", 2, "-o", "a.jsonl", "-o", "a.csv")
    expected = [[f"a{index}", f"b{index}"] for index in range(len(TEXTS))]
    assert [row["Tag"] for row in read_json_lines(tmp_path / "a.jsonl")] == expected
    with (tmp_path / "a.csv").open() as file:
        assert [row[2:4] for row in csv.reader(file)] == [["Tag", "Tag"], *expected]


def test_cluster_keeps_late_keys_in_bounded_memory(
    executable_path, environment, tiny_model, tmp_path
):
    rows = [
        {"text": TEXTS[index % 6], f"k{index}": index, f"m{index}": [1]} for index in range(4000)
    ]
    rows[-1]["id"] = "last"
    (tmp_path / "in.jsonl").write_text(format_json_lines(rows))
    command = [
        executable_path,
        "cluster",
        "in.jsonl",
        "-m",
        tiny_model,
        "--template",
        "plain",
        "-k",
        "2",
    ]
    # A child inherits its parent's peak RSS, so a small intermediate process starts forevec.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, *command, "-o", "a.jsonl"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert int(output.split()[-1]) < 200_000  # KiB. Dense columns would take 1.5 GB.
    output_rows = read_json_lines(tmp_path / "a.jsonl")
    assert all(
        row.items() <= output_row.items() for row, output_row in zip(rows, output_rows, strict=True)
    )


def test_cluster_keeps_extra_cells_of_late_sheet_row(run_command, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["id", "text"], *enumerate(TEXTS * 5), [99, "slow", None, "comment"]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    run_command("cluster", "in.xlsx", "-k", 2, "-o", "a.jsonl", "-o", "a.csv")
    assert read_json_lines(tmp_path / "a.jsonl")[-1]["4"] == "comment"
    with (tmp_path / "a.csv").open() as file:
        assert [row["4"] for row in csv.DictReader(file)] == [""] * 30 + ["comment"]


USER_FILES = {
    "train.jsonl": format_json_lines([{"instruction": "a", "tokens": 1, "text": "b"}]),
    "groups.jsonl": format_json_lines([{"id": 1, "text": "a", "cluster": 0, "cluster_name": "b"}]),
    "groups.csv": "id,text,cluster,cluster_name\n1,a,0,b\n",
    "notes.csv": "id,instruction,tokens,embedding_0,text\n1,a,2,0.5,b\n",
}


@pytest.mark.parametrize("command", ["embed", "cluster"])
@pytest.mark.parametrize("name", USER_FILES)
def test_user_file_in_input_directory_is_not_replaced(run_command, tmp_path, command, name):
    (tmp_path / "in.txt").write_text("\n".join(TEXTS))
    (tmp_path / name).write_text(USER_FILES[name])
    assert "both input and output" in run_command(command, ".", "-o", name, status=2).stderr
    assert (tmp_path / name).read_text() == USER_FILES[name]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(("command", "other_command"), [("embed", "cluster"), ("cluster", "embed")])
def test_previous_output_is_replaced_only_by_same_command(
    run_command, tmp_path, command, other_command, name
):
    (tmp_path / "in.txt").write_text("\n".join(TEXTS))
    for _ in range(2):
        run_command(command, ".", "-o", name)
    assert "both input and output" in run_command(other_command, ".", "-o", name, status=2).stderr


LABELLED_FILES = {
    "title.csv": (
        "Details,,Values\ntext,label,n\n"
        + "".join(f"{row['text']},{row['label']},1\n" for row in ROWS),
        [],
    ),
    "spaces.csv": (
        "text, label\n" + "".join(f"{row['text']}, {row['label']}\n" for row in ROWS),
        [],
    ),
    "wrapped.json": (json.dumps({"count": 6, "rows": ROWS}), ["--column", "rows.text"]),
    "nested.jsonl": (
        format_json_lines({"fields": row, "n": float("nan")} for row in ROWS),
        ["--column", "fields.text", "--label-column", "fields.label"],
    ),
    "late.jsonl": (format_json_lines([{"note": "\ud83d"}] * 1100 + ROWS), []),
}


@pytest.mark.parametrize("name", LABELLED_FILES)
def test_eval_score_is_independent_of_file_layout(run_command, tmp_path, name):
    content, options = LABELLED_FILES[name]
    (tmp_path / name).write_text(content)
    (tmp_path / "clean.jsonl").write_text(format_json_lines(ROWS))
    [actual] = json.loads(run_command("eval", name, *options, "--json").stdout)
    [expected] = json.loads(run_command("eval", "clean.jsonl", "--json").stdout)
    assert (actual["score"], actual["count"]) == (expected["score"], len(ROWS))


def test_eval_error_for_pandas_default_layout_suggests_records_orient(run_command, tmp_path):
    (tmp_path / "a.json").write_text('{"text": {"0": "a"}, "label": {"0": "b"}}')
    assert 'orient="records"' in run_command("eval", "a.json", status=2).stderr
