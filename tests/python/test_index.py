"""`forevec index`: sources, stored models and export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from index_runner import (
    PROBLEM_INSTRUCTION,
    ROWS,
    TEXTS,
    Index,
    generate_rows,
    get_change_counts,
    write_csv,
)
from tiny import write_tiny_model

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"


def test_export_writes_record_per_passage_and_aspect(populated_index, embed_texts, tmp_path):
    populated_index.add("--export", tmp_path / "out.parquet")
    records = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [record["instruction"] for record in records] == [None, PROBLEM_INSTRUCTION] * len(ROWS)
    actual = np.array([record.pop("embedding") for record in records[1::2]])
    np.testing.assert_allclose(actual, embed_texts(TEXTS, "-i", PROBLEM_INSTRUCTION), atol=1e-3)
    assert records[3] == {
        "id": "0001",
        "instruction": PROBLEM_INSTRUCTION,
        "passage": 0,
        "source": "rows.csv",
        "text": TEXTS[1],
        "columns": '{"part":"1"}',
    }


def test_reindexing_embeds_only_changed_rows(index, tiny_model, tmp_path):
    rows = generate_rows(5)
    file = write_csv(tmp_path / "rows.csv", rows)
    assert get_change_counts(index.add(file, "-m", tiny_model)) == [5, 0, 0, 5]
    assert get_change_counts(index.add("./rows.csv", cwd=tmp_path)) == [0, 0, 0, 0]

    rows[0]["text"], rows[1]["part"], rows[2]["id"] = "secret", "other", "renamed"
    assert get_change_counts(index.add(write_csv(file, rows))) == [1, 2, 1, 1]
    assert get_change_counts(index.add(write_csv(file, rows[:4]), "--keep-missing")) == [0, 0, 0, 0]
    assert index.add("-i", PROBLEM_INSTRUCTION)["embedded_passages"] == 5

    assert b"secret" in index.path.read_bytes()
    assert index.add("--remove=0000")["rows"] == 4
    assert b"secret" not in index.path.read_bytes()
    assert index.add("--remove-source", file)["rows"] == 0


def test_rows_without_ids_do_not_replace_each_other(index, tiny_model, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.txt").write_text(f"same {name}\n")
        index.add(tmp_path / f"{name}.txt", "-m", tiny_model)
        index.add("-", stdin=f"same piped {name}\n")
        index.add("--text", f"same typed {name}")
    assert len(index.search_keyword_texts("same")) == 6
    assert "--source" in index.get_error("search", "--like=1")
    assert len(index.ids("--like=1", "--source=a.txt")) == 5


def test_duplicate_ids_are_rejected_before_model_load(index, tmp_path):
    file = write_csv(tmp_path / "rows.csv", generate_rows(3) + generate_rows(1))
    message = index.get_error("index", file, "-m", tmp_path / "no-model")
    assert "line 2" in message
    assert "line 5" in message
    assert not index.path.exists()


def test_directory_of_documents_is_indexed_as_passages(index, tiny_model, tmp_path):
    paragraphs = [f"Paragraph{number} says little.\nIt has two lines." for number in range(9)]
    (tmp_path / "long.md").write_text("\r\n\r\n".join(paragraphs))
    (tmp_path / "short.txt").write_text("A note\nof two lines")
    (tmp_path / "empty.md").write_text("")
    index.add("--text=typed", "-m", tiny_model, "--passage-tokens=60")
    summary = index.add(tmp_path)
    assert (summary["rows"], summary["empty"]) == (4, 1)
    assert index.search_keyword_texts("note") == ["A note\nof two lines"]
    for mode in ("keyword", "hybrid"):
        hits = index.search("paragraph7", "--mode", mode)
        (hit,) = (hit for hit in hits if hit["source"] == "long.md")
        assert "Paragraph7" in hit["text"]
        assert len(hit["text"]) < 150

    (tmp_path / "long.md").write_text(paragraphs[0])
    (tmp_path / "short.txt").unlink()
    assert get_change_counts(index.add(tmp_path)) == [
        0,
        1,
        1,
        0,
    ]  # That paragraph was a passage already.
    assert sorted(hit["text"] for hit in index.search("paragraph7")) == [paragraphs[0], "typed"]


def test_index_tracks_source_files_after_changes_and_copy(index, forevec, tiny_model, tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    (notes / "a.txt").write_text("one\ntwo")
    table = write_csv(notes / "b.csv", generate_rows(2))
    index.add(notes, "-m", tiny_model, "--export", notes / "export.parquet")
    assert (
        get_change_counts(index.add(notes))
        == get_change_counts(index.add(notes / "a.txt"))
        == [0, 0, 0, 0]
    )
    table.write_text("id,text\n")
    assert get_change_counts(index.add(table, "--force")) == [0, 0, 2, 0]

    (tmp_path / "elsewhere").mkdir()
    copy = Index(forevec, shutil.copy(index.path, tmp_path / "elsewhere"))
    assert get_change_counts(copy.add(notes)) == [0, 0, 0, 0]
    assert copy.ids("one") == [str(notes / "a.txt")]


def test_export_does_not_overwrite_source(index, tiny_model, tmp_path):
    file = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_pylist(generate_rows(2)), file)
    assert "sources" in index.get_error("index", file, "-m", tiny_model, "--export", file)
    assert pq.read_table(file).to_pylist() == generate_rows(2)


def test_different_model_is_rejected_and_moved_model_is_accepted(index, tmp_path):
    model = write_tiny_model(tmp_path / "model")
    index.add(TICKETS, "-m", model, "--method=va", "--dimensions=16")
    expected_hits = index.search("parcel")
    moved_model = model.rename(tmp_path / "moved")
    assert "name it with -m" in index.get_error("search", "parcel")
    assert index.search("parcel", "-m", moved_model) == expected_hits

    write_tiny_model(model, seed=1)
    assert "has changed" in index.get_error("search", "parcel")
    assert "another model" in index.get_error("index", TICKETS, "-m", model)


def test_index_stores_adapter_and_fitted_layers(index, forevec, tiny_model, tmp_path):
    directory = tmp_path / "embedder"
    directory.mkdir()
    recipe = json.loads(forevec("info", "-m", tiny_model, "--json").stdout)["recipe"]
    recipe["dense"] = [{"inputs": 64, "outputs": 8, "bias": False, "activation": "identity"}]
    recipe["instruction"] = PROBLEM_INSTRUCTION
    (directory / "forevec.json").write_text(json.dumps(recipe))
    (directory / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2}')

    def write_weights(seed):
        def make_normal(*shape):
            return np.random.default_rng(seed).normal(size=shape).astype("float32")

        name = "base_model.model.model.layers.0.self_attn.q_proj.lora_{}.weight"
        lora = {name.format("A"): make_normal(2, 64), name.format("B"): make_normal(64, 2)}
        save_file(lora, directory / "adapter_model.safetensors")
        save_file({"dense.0.weight": make_normal(8, 64)}, directory / "forevec.safetensors")

    write_weights(0)
    summary = index.add(TICKETS, "-m", directory, "-i", PROBLEM_INSTRUCTION)
    assert (summary["dimensions"], summary["aspects"]) == (8, [])
    assert index.search("a", "-i", PROBLEM_INSTRUCTION, "--candidates=1") == index.search(
        "a", "--mode=dense"
    )
    expected_hits = index.search("parcel", "-m", directory)
    write_weights(1)
    assert "another model" in index.get_error("index", TICKETS, "-m", directory)
    shutil.rmtree(directory)
    assert index.search("parcel") == expected_hits
