"""Every input and output format, against pandas, pyarrow, openpyxl and NumPy."""

import datetime
import decimal
import gzip
import io
import json
import struct
import uuid
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TICKETS_PATH = Path(__file__).parents[2] / "examples" / "tickets.csv"
IDS = ["007", "=1+1", "é", "4"]
TEXTS = ['late, "again"; sorry', "two\nlines\there", "", "包裹 😀 café"]
INSTRUCTIONS = ["What went wrong?", "-How?"]
FRAME = pd.DataFrame({"id": IDS, "other": [1.5, 2, 3, 4], "text": TEXTS})


@pytest.fixture(scope="module")
def run_embed(forevec, tiny_model):
    return lambda *arguments, **run_options: forevec(
        "embed", "-m", tiny_model, "--precision", "f32", *arguments, **run_options
    )


def parse_records(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
            cell.number_format = "000"
    workbook.save(path)
    return path


WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "a.csv.gz": lambda path: FRAME.to_csv(path, sep=";", encoding="utf-8-sig"),
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n"),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=2, force_ascii=False),
    "snappy.parquet": lambda path: FRAME.replace("", None).to_parquet(path, row_group_size=3),
    "zstd.parquet": lambda path: FRAME[["text", "id"]].to_parquet(path, compression="zstd"),
    "gzip.parquet": lambda path: FRAME.assign(more=[[1]] * 4).to_parquet(path, compression="gzip"),
    "a.xlsx": lambda path: write_workbook(
        path, tickets=[["Report"], [], ["ID", "Text"], *zip([7, *IDS[1:]], TEXTS, strict=True)]
    ),
}


@pytest.fixture(scope="module")
def inline_vectors(embed, tiny_model):
    return embed(tiny_model, TEXTS[:2] + TEXTS[3:])


@pytest.mark.parametrize("name", WRITERS)
def test_input_formats_match_inline_texts(run_embed, inline_vectors, tmp_path, name):
    WRITERS[name](tmp_path / name)
    rows = parse_records(run_embed(tmp_path / name))
    assert [row["id"] for row in rows] == IDS
    assert rows.pop(2) == {"id": "é", "instruction": None, "tokens": 0, "embedding": None}
    np.testing.assert_array_equal(np.float32([row["embedding"] for row in rows]), inline_vectors)


def quantize_vectors(vectors, dtype):
    if dtype == "binary":
        return np.packbits(vectors > 0, axis=-1)
    if dtype == "int8":
        max_abs = np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-30)
        return np.rint(vectors / max_abs * np.float32(127)).astype("int8")
    return vectors.astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "binary"])
def test_output_formats_contain_same_vectors(run_embed, tmp_path, dtype):
    FRAME.to_csv(tmp_path / "in.csv")

    def write_output(name, dtype=dtype):
        options = ["-i", INSTRUCTIONS[0], "-i", INSTRUCTIONS[1], "--dtype", dtype, "--json"]
        process = run_embed(tmp_path / "in.csv", *options, "-o", tmp_path / name)
        return tmp_path / name, json.loads(process.stdout)

    float_vectors = np.load(write_output("floats.npy", "float32")[0])
    np.testing.assert_allclose(
        np.linalg.norm(float_vectors, axis=2).T, [[1, 1, 0, 1]] * 2, atol=1e-6
    )
    expected_vectors = quantize_vectors(float_vectors, dtype)
    np.testing.assert_array_equal(np.load(write_output("a.npy")[0]), expected_vectors, strict=True)

    rows = [json.loads(line) for line in write_output("a.jsonl")[0].read_text().splitlines()]
    assert [(row["id"], row["instruction"]) for row in rows] == [
        (id_, instruction) for id_ in IDS for instruction in INSTRUCTIONS
    ]
    vectors = [row["embedding"] for row in rows]
    assert vectors[4:6] == [None, None]
    nonempty_vectors = np.delete(expected_vectors.reshape(8, -1), [4, 5], axis=0)
    np.testing.assert_array_equal(
        np.array(vectors[:4] + vectors[6:], expected_vectors.dtype), nonempty_vectors
    )

    path, summary = write_output("a.parquet")
    table = pq.read_table(path)
    element_type = pa.from_numpy_dtype(expected_vectors.dtype)
    assert table.schema.field("embedding").type == pa.list_(element_type)
    assert table.schema.metadata[b"forevec.fingerprint"].decode() == summary["fingerprint"]
    for key in ["id", "instruction", "tokens"]:
        assert table[key].to_pylist() == [row[key] for row in rows]
    assert table["embedding"].is_null().to_pylist() == [vector is None for vector in vectors]
    np.testing.assert_array_equal(
        np.stack(table["embedding"].drop_null().to_numpy()), nonempty_vectors
    )

    content = write_output("a.csv")[0].read_bytes()
    assert content.startswith(b"\xef\xbb\xbfid,instruction,tokens,embedding_0,")
    csv_frame = pd.read_csv(io.BytesIO(content), dtype={"id": str})
    assert list(csv_frame["id"][::2]) == ["007", "'=1+1", "é", "4"]
    assert list(csv_frame["instruction"][:2]) == ["What went wrong?", "'-How?"]
    np.testing.assert_array_equal(
        csv_frame.dropna().iloc[:, 3:].to_numpy(expected_vectors.dtype), nonempty_vectors
    )


def test_parquet_output_spans_row_groups(run_embed, tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{number % 7}\n" for number in range(17_000)))
    for name in ["a.npy", "a.parquet"]:
        run_embed(tmp_path / "in.txt", "--template", "plain", "-o", tmp_path / name)
    assert pq.ParquetFile(tmp_path / "a.parquet").num_row_groups > 1
    vectors = np.stack(pd.read_parquet(tmp_path / "a.parquet")["embedding"])
    np.testing.assert_array_equal(vectors, np.load(tmp_path / "a.npy"))


@pytest.mark.parametrize("texts", [["a", "b"], ["a", "", "b"], [""]])
def test_parquet_output_is_read_by_pyarrow_polars_and_duckdb(run_embed, tmp_path, texts):
    arguments = [part for text in texts for part in ["--text", text]]
    expected = [row["embedding"] for row in parse_records(run_embed(*arguments))]
    expected = [vector and np.float32(vector).tolist() for vector in expected]
    run_embed(*arguments, "-o", path := tmp_path / "a.parquet")
    column = pq.read_table(path)["embedding"]
    assert pa.types.is_fixed_size_list(column.type) == all(texts)
    assert column.to_pylist() == expected
    assert pl.read_parquet(path)["embedding"].to_list() == expected
    assert [row[3] for row in duckdb.read_parquet(str(path)).fetchall()] == expected


IDENTIFIER = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
TIMESTAMP = pd.Timestamp("2026-03-04 10:20:30.123456789")
LOGICAL_VALUES = [
    (pa.array([IDENTIFIER.bytes], pa.uuid()), str(IDENTIFIER)),
    (pa.array([b"\xff\x00\x1a"]), "ff001a"),
    (pa.array([TIMESTAMP], pa.timestamp("ns")), str(TIMESTAMP)),
    (pa.array([TIMESTAMP], pa.timestamp("ns", "UTC")), str(TIMESTAMP.tz_localize("UTC"))),
    (pa.array([-1], pa.timestamp("ns")), str(pd.Timestamp(-1))),
    *(
        (pa.array([TIMESTAMP.floor("s")], pa.timestamp(unit)), "2026-03-04 10:20:30")
        for unit in ["ms", "us", "ns"]
    ),
    (pa.array([TIMESTAMP.floor("D")], pa.timestamp("us")), "2026-03-04"),
    (pa.array([datetime.date.max]), "9999-12-31"),
    (pa.array([3_600_000_000_001], pa.time64("ns")), "01:00:00.000000001"),
    (pa.array([decimal.Decimal("-0.50")]), "-0.50"),
    (pa.array([decimal.Decimal(120)]), "120"),
    (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
    (pa.array([float("nan")]), ""),
]


def test_parquet_ids_are_formatted_by_logical_type(run_embed, tmp_path):
    for index, (array, _) in enumerate(LOGICAL_VALUES):
        pq.write_table(pa.table({"id": array, "text": ["a"]}), tmp_path / f"{index:02}.parquet")
    int96_table = pa.table({"id": pa.array([TIMESTAMP], pa.timestamp("ns")), "text": ["a"]})
    pq.write_table(int96_table, tmp_path / "int96.parquet", use_deprecated_int96_timestamps=True)
    interval = duckdb.sql("SELECT INTERVAL '1 month 2 days 3.5 seconds' AS id, 'a' AS text")
    interval.write_parquet(str(tmp_path / "interval.parquet"))
    expected = [text for _, text in LOGICAL_VALUES] + [str(TIMESTAMP), "P1M2DT3.500S"]
    assert [row["id"] for row in parse_records(run_embed(tmp_path))] == expected


def test_parquet_paths_and_repeated_columns_are_read(run_embed, tmp_path):
    keys = pa.ListArray.from_arrays([0, 1], pa.array([IDENTIFIER.bytes], pa.uuid()))
    fields = pa.StructArray.from_arrays([pa.array(["a"]), keys], ["summary", "keys"])
    columns = [fields, pa.array(["b"]), pa.array([b"\xff"]), pa.array(["c"])]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(columns, names=["fields", "note", "note", "note"]), path)
    options = ["--column", "fields.summary", "--column", "note", "--id-column", "fields.keys.0"]
    expected = parse_records(run_embed("--text", "a b c"))[0] | {"id": str(IDENTIFIER)}
    assert parse_records(run_embed(path, *options)) == [expected]


def test_workbook_title_rows_and_error_cells_are_ignored(run_embed, tmp_path):
    rows = [["Details", None, "Values"], ["kind", "text", "n"], ["x", "a", 1], ["y", "#DIV/0!", 2]]
    process = run_embed(write_workbook(tmp_path / "a.xlsx", May=rows))
    assert parse_records(process) == parse_records(run_embed("--text", "a", "--text", ""))
    assert "1 empty row" in process.stderr


def test_markdown_file_is_one_text_and_globs_skip_other_files(run_embed, tmp_path):
    (tmp_path / "a.md").write_bytes(b"# Returns\r\n\r\nWithin 30 days.\r\n")
    (tmp_path / "package.json").write_text('{"name": "notes", "version": "1"}')
    message = run_embed(tmp_path, status=2).stderr
    assert '--exclude "package.json"' in message
    assert "--include" in message
    expected = parse_records(run_embed("--text", "# Returns\n\nWithin 30 days."))
    expected[0]["id"] = str(tmp_path / "a.md")
    assert parse_records(run_embed(tmp_path / "a.md")) == expected
    assert parse_records(run_embed(tmp_path, "--exclude", "package.json")) == expected
    assert parse_records(run_embed(tmp_path, "--include", "*.md")) == expected


def test_encoding_error_among_several_files_advises_only_conversion(run_embed, tmp_path):
    (tmp_path / "a.txt").write_text("café")
    (tmp_path / "b.txt").write_text("café", encoding="windows-1252")
    for inputs in [[tmp_path], [tmp_path / "a.txt", tmp_path / "b.txt"]]:
        message = run_embed(*inputs, status=2).stderr
        assert "b.txt: line 1 is not UTF-8" in message
        assert "convert this file" in message
        assert "--encoding" not in message
    assert "--encoding windows-1252" in run_embed(tmp_path / "b.txt", status=2).stderr


def test_example_file_yields_id_and_vector_per_row(run_embed):
    ids = [row["id"] for row in parse_records(run_embed(TICKETS_PATH)) if row["embedding"]]
    assert ids == list(pd.read_csv(TICKETS_PATH, dtype=str)["id"])


def test_standard_input_is_lines_unless_a_format_is_named(run_embed):
    assert parse_records(run_embed("-", stdin="a\n\nb")) == parse_records(
        run_embed("--text", "a", "--text", "b")
    )
    assert parse_records(run_embed("-", "--format", "csv", stdin="id,text\nx,a"))[0]["id"] == "x"
    assert "--format" in run_embed("-", stdin="id,text\nx,a", status=2).stderr


def test_directory_input_prefixes_ids_and_skips_output_file(run_embed, tmp_path):
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(b"one\n") + gzip.compress(b"two\n"))
    (tmp_path / "a.csv").write_text("text\nthree\n")
    for _ in range(2):
        run_embed(".", "-o", "out.jsonl", cwd=tmp_path)
        ids = pd.read_json(tmp_path / "out.jsonl", lines=True)["id"]
        assert list(ids) == ["./a.csv:1", "./b.txt.gz:1", "./b.txt.gz:2"]


def test_ambiguous_workbook_requires_sheet_option(run_embed, tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", May=[["text"], ["a"]], June=[["text"], ["#N/A"]])
    assert '["May", "June"] with --sheet' in run_embed(path, status=2).stderr
    assert parse_records(run_embed(path, "--sheet", "may")) == parse_records(
        run_embed("--text", "a")
    )
    assert parse_records(run_embed(path, "--sheet", "June")) == parse_records(
        run_embed("--text", "")
    )
    assert "no sheet" in run_embed(path, "--sheet", "July", status=2).stderr
    write_workbook(path, Notes=[["Read me"]], May=[["text"], ["a"]])
    assert parse_records(run_embed(path)) == parse_records(run_embed("--text", "a"))


def test_parquet_column_can_be_text_and_id_but_not_list(run_embed, tmp_path):
    FRAME.assign(tags=[["a"]] * 4).to_parquet(path := tmp_path / "a.parquet")
    assert [row["id"] for row in parse_records(run_embed(path, "--id-column", "text"))] == TEXTS
    assert "row 1 has a list" in run_embed(path, "--column", "tags", status=2).stderr


def test_size_limits_apply_to_decompressed_data(run_embed, tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a" * 2**20) * 10_000)
    assert "limit of 16 MiB" in run_embed(tmp_path / "a.txt.gz", status=2).stderr

    path = write_workbook(tmp_path / "a.xlsx", May=[["text"], ["a"]])
    archive = bytearray(path.read_bytes())
    struct.pack_into("<I", archive, archive.rindex(b"PK\1\2") + 24, 3 << 30)
    path.write_bytes(archive)
    assert "2 GiB" in run_embed(path, status=2).stderr
