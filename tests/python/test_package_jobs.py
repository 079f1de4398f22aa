"""The package's functions against the equivalent CLI commands, and training under torchrun."""

import asyncio
import json
import logging
import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from forevec import Embedder, Index, InputError, cluster, evaluate, train, tune

FOODS = ["cold soup", "stale bread", "burnt fish", "fine wine"]
TEXTS = [f"The {food} came {when}." for food in FOODS for when in ("late", "early", "at last")]
INSTRUCTIONS = ["What was served?", "When did it come?"]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def labelled_table(tmp_path_factory):
    rows = [
        {"text": text, "food": index // 3, "time": index % 3} for index, text in enumerate(TEXTS)
    ]
    return write_rows(tmp_path_factory.mktemp("task") / "meals.jsonl", rows)


def test_evaluate_matches_cli(forevec, tiny_model, labelled_table):
    aspects = {"food": INSTRUCTIONS[0], "time": INSTRUCTIONS[1]}
    options = [f"--aspect={name}={instruction}" for name, instruction in aspects.items()]
    options += ["--method", "wva", "--method", "last", "--limit", "11", "--json"]
    expected = json.loads(forevec("eval", labelled_table, "-m", tiny_model, *options).stdout)
    results = evaluate(
        labelled_table, tiny_model, method=["wva", "last"], aspects=aspects, limit=11
    )
    assert len(results) == 2
    assert results == expected


@pytest.mark.parametrize("limit", [0, -1])
def test_evaluate_rejects_nonpositive_limit(tiny_model, labelled_table, limit):
    with pytest.raises(InputError, match="limit"):
        evaluate(labelled_table, tiny_model, label_column="food", limit=limit)


def test_tune_matches_cli(forevec, tiny_model, tmp_path):
    rows = [{"text": f"{n} {text}", "label": text[4:8]} for text in TEXTS for n in range(10)]
    task = write_rows(tmp_path / "dev.jsonl", rows)
    options = ["-i", INSTRUCTIONS[0], "--try", "{text}? {instruction}", "--fast", "--json"]
    cli_output = forevec(
        "tune", task, "-m", tiny_model, "-o", tmp_path / "command", *options
    ).stdout
    keywords = {"instruction": INSTRUCTIONS[0], "try_templates": options[3], "fast": True}
    report = tune(task, tmp_path / "python", tiny_model, **keywords)
    assert report.keys() == json.loads(cli_output).keys()
    assert Embedder(tmp_path / "python").fingerprint == Embedder(tmp_path / "command").fingerprint


def test_index_search_matches_cli(forevec, tiny_model, labelled_table, tmp_path):
    index = Index(tmp_path / "meals.db", tiny_model)
    assert index.add_files(labelled_table, instruction=INSTRUCTIONS[0]).added == 12
    for keywords, options in [
        ({"query": "cold soup", "k": 4}, ["cold soup", "-k", "4"]),
        ({"query": "fish", "mode": "keyword"}, ["fish", "--mode", "keyword"]),
        ({"like": "2", "instruction": INSTRUCTIONS[0]}, ["--like", "2", "-i", INSTRUCTIONS[0]]),
        ({"query": "x", "where": {"time": ["0", "2"]}}, ["x", "--where=time=0", "--where=time=2"]),
    ]:
        expected = json.loads(forevec("search", *options, "--db", index.path, "--json").stdout)
        hits = pickle.loads(pickle.dumps(index)).search(**keywords)
        assert hits
        assert [(hit.id, hit.text) for hit in hits] == [(r["id"], r["text"]) for r in expected]
        np.testing.assert_allclose(
            [h.score for h in hits], [r["score"] for r in expected], atol=1e-4
        )
    with pytest.warns(UserWarning, match="not indexed"):
        index.search("soup", instruction=INSTRUCTIONS[1])
    assert index.remove_source(labelled_table) == 12


def test_index_accepts_data_frame_and_provides_langchain_retriever(tiny_model, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "food": np.arange(12) // 3}, index=range(100, 112))
    index = Index(tmp_path / "meals.db", tiny_model)
    assert index.add(frame["text"], frame.index, frame[["food"]], source="menu").added == 12
    summary = index.add([TEXTS[0], "Tea."], [100, 101], {"food": [0, 0]}, source="menu")
    assert (summary.unchanged, summary.changed) == (1, 1)
    assert index.remove("106") == 1
    index.export_parquet(tmp_path / "rows.parquet")
    assert len(pd.read_parquet(tmp_path / "rows.parquet")) == index.describe()["rows"] == 11

    retriever = index.as_retriever(mode="keyword")
    documents = retriever.invoke("fish")
    assert {(document.id, document.page_content) for document in documents} == {
        ("107", TEXTS[7]),
        ("108", TEXTS[8]),
    }
    assert documents[0].metadata.items() >= {"source": "menu", "food": "2"}.items()
    assert asyncio.run(retriever.ainvoke("fish", k=1)) == documents[:1]


@pytest.mark.parametrize("method", [None, "aligned-wva"])
def test_cluster_matches_cli(forevec, tiny_model, labelled_table, tmp_path, method):
    options = ["-i", INSTRUCTIONS[0], "-i", INSTRUCTIONS[1], "-k", "3", "--seed", "5", "--json"]
    options += ["--method", method] if method else []
    rows = json.loads(forevec("cluster", labelled_table, "-m", tiny_model, *options).stdout)
    outputs = [tmp_path / "report.html", tmp_path / "groups.csv"]
    keywords = {"model": tiny_model, "method": method, "k": 3, "seed": 5, "output": outputs}
    groupings = cluster(pd.Series(TEXTS), INSTRUCTIONS, **keywords)

    assert [grouping.instruction for grouping in groupings] == INSTRUCTIONS
    for grouping in groupings:
        expected = [row for row in rows if row["instruction"] == grouping.instruction]
        assert grouping.clusters.tolist() == [row["cluster"] for row in expected]
        assert grouping.names == [row["name"] for row in expected]
        assert [group.size for group in grouping.groups] == np.bincount(grouping.clusters).tolist()
    assert TEXTS[0] in outputs[0].read_text()
    assert pd.read_csv(outputs[1])["text"].tolist() == TEXTS


def test_cluster_accepts_embedder_and_missing_texts(tiny_model):
    embedder = Embedder(tiny_model)
    grouping = cluster([None, *TEXTS], INSTRUCTIONS[0], model=embedder, k=2)
    assert (grouping.clusters[0], grouping.names[0], len(grouping.groups)) == (-1, None, 2)
    with pytest.raises(InputError, match="12 texts, but ids has 1"):
        cluster(TEXTS, model=embedder, ids=["a"])


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Training rows with the columns of every objective."""
    rows = [
        {"instruction": INSTRUCTIONS[0], "input": text, "output": text[4:]}
        | {"query": text[4:], "positive": text, "negative": text.upper()}
        for text in TEXTS
    ]
    return write_rows(tmp_path_factory.mktemp("training") / "examples.jsonl", rows)


SETTINGS = {"steps": 3, "batch_size": 5, "learning_rate": 1e-2, "precision": "f32", "threads": 1}
SETTINGS["rank"] = 4  # The LoRA rank, not the process rank.


def load_adapter_weights(directory):
    tensors = load_file(directory / "adapter_model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors) if "lora_B" in name])


def test_train_matches_cli(forevec, tiny_model, examples, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    forevec("train", "instemb", examples, "-m", tiny_model, "-o", tmp_path / "command", *options)
    summary = train("instemb", examples, tmp_path / "python", tiny_model, **SETTINGS)
    assert summary["steps"] == 3
    assert Embedder(tmp_path / "python").fingerprint == Embedder(tmp_path / "command").fingerprint
    with pytest.raises(TypeError, match="'step'"):
        train("instemb", examples, tmp_path / "other", tiny_model, step=3)


def test_train_logs_to_the_forevec_logger(tiny_model, examples, tmp_path, caplog, capfd):
    train("instemb", examples, tmp_path / "model", tiny_model, **SETTINGS)
    name, level, message = caplog.record_tuples[0]
    assert (name, level) == ("forevec", logging.INFO)
    assert message.startswith("Training")
    assert "Training" not in capfd.readouterr().err


def test_log_handler_exception_reaches_the_caller(tiny_model, examples, tmp_path, monkeypatch):
    def interrupt(record):
        raise KeyboardInterrupt

    handler = logging.Handler()
    handler.emit = interrupt
    monkeypatch.setattr(logging.getLogger("forevec"), "handlers", [handler])
    with pytest.raises(KeyboardInterrupt):
        train("instemb", examples, tmp_path / "model", tiny_model, **SETTINGS)
    assert Embedder(tiny_model).encode(TEXTS).any()


@pytest.mark.parametrize("keyword", ["json", "aspect"])
def test_command_line_only_option_is_not_a_keyword(labelled_table, keyword):
    with pytest.raises(TypeError, match=f"'{keyword}'"):
        evaluate(labelled_table, **{keyword: "a=b"})


def test_sigterm_leaves_a_checkpoint(tiny_model, examples, tmp_path):
    run = {"objective": "instemb", "data": str(examples), "model": str(tiny_model)}
    run |= SETTINGS | {"output": str(tmp_path / "model"), "steps": 10**6}
    command = [sys.executable, "-c", f"import forevec; forevec.train(**{run})"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Training")
        process.terminate()
        stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGTERM, stderr
    assert list((tmp_path / "model.training").rglob("*.safetensors"))


def test_two_processes_match_one_at_the_same_global_batch(tiny_model, examples, tmp_path):
    # A batch of 5 splits unevenly across two ranks, and a batch of 1 leaves one rank empty.
    runs = {
        f"{objective}-{size}": {"objective": objective, "data": str(examples)}
        | SETTINGS
        | {"model": str(tiny_model), "batch_size": size}
        for objective in ("instemb", "contrastive")
        for size in (5, 1)
    }
    script = tmp_path / "script.py"
    script.write_text(
        f"import forevec\nfor name, run in {runs}.items(): forevec.train(output=name, **run)"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous_options = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run([*torchrun, *rendezvous_options, script], cwd=tmp_path, check=True, timeout=600)

    for name, run in runs.items():
        train(output=tmp_path / f"alone-{name}", **run)
        single_process, distributed = (
            load_adapter_weights(tmp_path / f"alone-{name}"),
            load_adapter_weights(tmp_path / name),
        )
        assert np.linalg.norm(distributed - single_process) < 1e-3 * np.linalg.norm(
            single_process
        ), name
