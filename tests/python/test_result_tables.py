"""The tables that `classify` and `dedupe` write, read with openpyxl, pandas and pyarrow."""

import csv
import datetime
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TEXTS = ["=1+1", "@name", "-5", "007", ' "a",\tb\nc ', "Größe 🥶 <b>&amp;", "TRUE", "2026-03-04"]
RESULT_COLUMNS = ["label", "confidence", "second_label"]


@pytest.fixture
def classify(forevec, tiny_model, tmp_path):
    def run(*arguments, status=0):
        options = ["--label", "a", "--label", "b", "-m", tiny_model]
        return forevec("classify", *arguments, *options, cwd=tmp_path, status=status)

    return run


@pytest.fixture
def csv_input(tmp_path):
    pd.DataFrame({"text": TEXTS, "note": TEXTS[::-1]}).to_csv(tmp_path / "in.csv", index=False)
    return "in.csv"


@pytest.mark.parametrize(
    ("name", "read_frame"),
    [
        ("out.xlsx", lambda path: pd.read_excel(path, dtype={"text": str, "note": str})),
        ("out.parquet", pd.read_parquet),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True, dtype=False)),
    ],
)
def test_typed_format_keeps_texts_unchanged(classify, csv_input, tmp_path, name, read_frame):
    expected = json.loads(classify(csv_input, "-o", name, "--json").stdout)
    frame = read_frame(tmp_path / name)
    assert list(frame.columns) == ["id", "text", "note", *RESULT_COLUMNS]
    assert (list(frame["text"]), list(frame["note"])) == (TEXTS, TEXTS[::-1])
    assert list(frame["label"]) == [row["label"] for row in expected]
    assert list(frame["confidence"]) == pytest.approx([row["confidence"] for row in expected])


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_delimited_format_escapes_only_formulas(classify, csv_input, tmp_path, name, delimiter):
    classify(csv_input, "-o", name)
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        actual = [row["text"] for row in csv.DictReader(file, delimiter=delimiter)]
    assert actual == ["'=1+1", "'@name", *TEXTS[2:]]


def test_workbook_from_csv_has_text_cells_and_is_reproducible(classify, csv_input, tmp_path):
    classify(csv_input, "-o", "a.xlsx")
    classify(csv_input, "-o", "b.xlsx")
    assert (tmp_path / "a.xlsx").read_bytes() == (tmp_path / "b.xlsx").read_bytes()
    for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active.iter_rows(min_row=2):
        assert [cell.data_type for cell in row] == ["s", "s", "s", "s", "n", "s"]


def test_workbook_from_workbook_keeps_cell_types(classify, tmp_path):
    dates = [datetime.datetime(2026, 3, 4), datetime.datetime(2026, 3, 4, 10, 20, 30)]
    expected = [(1, "a", 1.5, True, dates[0]), (2, "b", "007", None, dates[1])]
    workbook = openpyxl.Workbook()
    for row in [("id", "text", "amount", "paid", "created"), *expected]:
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    classify("in.xlsx", "-o", "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.iter_rows(min_row=2, max_col=5, values_only=True)) == expected


def test_parquet_from_parquet_keeps_column_types(classify, tmp_path):
    timestamp = datetime.datetime(1969, 3, 4, 10, 20, 30, 123456)
    expected = pa.table(
        {
            "id": [2**62, -1, None],
            "text": ["a", "", None],
            "amount": [0.1, None, 2.0],
            "paid": [True, None, False],
            "day": [timestamp.date(), None, datetime.date(2026, 1, 1)],
            "local": [timestamp, None, datetime.datetime(2026, 1, 1)],
            "utc": [timestamp.replace(tzinfo=datetime.UTC), None, None],
            "code": ["007", "1", "2"],
        }
    )
    pq.write_table(expected, tmp_path / "in.parquet")
    classify("in.parquet", "-o", "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").select(expected.column_names).equals(expected)


def test_long_json_integer_is_not_rounded(classify, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"id": 123456789012345678901234567890, "text": "a"}')
    classify("in.jsonl", "-o", "out.xlsx", "-o", "out.parquet")
    expected = "123456789012345678901234567890"
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].value == expected
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == [expected]


def test_repeated_column_names_are_unique_in_parquet(classify, tmp_path):
    (tmp_path / "in.csv").write_text("id,text,Comment,Comment,Comment.1,label\n1,a,b,c,d,e\n")
    classify("in.csv", "-o", "out.parquet")
    frame = pd.read_parquet(tmp_path / "out.parquet")
    input_columns = ["id", "text", "Comment", "Comment.2", "Comment.1", "label"]
    assert list(frame.columns) == input_columns + [f"{name}_2" for name in RESULT_COLUMNS]
    assert list(frame.iloc[0, :6]) == ["1", *"abcde"]


def test_cell_over_excel_limit_is_rejected_before_model_loads(forevec, tmp_path):
    (tmp_path / "in.csv").write_text(f"text,note\na,b\nc,{'x' * 32768}\n")
    error = forevec("dedupe", "in.csv", "-m", "./missing", "-o", "out.xlsx", cwd=tmp_path, status=2)
    assert 'in.csv: line 3, column "note", has 32768 characters' in error.stderr


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl"])
def test_earlier_output_in_input_directory_is_replaced_and_input_is_not(classify, csv_input, name):
    for _ in range(2):
        assert len(json.loads(classify(".", "-o", name, "--json").stdout)) == len(TEXTS)
    assert "both input and output" in classify(".", "-o", csv_input, status=2).stderr


@pytest.mark.parametrize(
    ("command", "column"), [("dedupe", "duplicate_of"), ("cluster", "cluster_name")]
)
def test_input_with_a_result_column_name_is_not_replaced(
    forevec, tiny_model, tmp_path, command, column
):
    content = f'{{"id":1,"text":"It crashes","{column}":null}}\n'
    (tmp_path / "bugs.jsonl").write_text(content)
    (tmp_path / "more.jsonl").write_text('{"id":2,"text":"It is slow"}\n')
    forevec(command, ".", "-m", tiny_model, "-o", "bugs.jsonl", cwd=tmp_path, status=2)
    assert (tmp_path / "bugs.jsonl").read_text() == content
