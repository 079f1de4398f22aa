"""`forevec tune` on synthetic tasks with a known best recipe, and against scikit-learn's PCA."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.decomposition import PCA

SENTENCE = "parcel never came food cold service slow query passage search wrong answer"
WORDS = SENTENCE.split()
TEXTS = sorted({" ".join(random.Random(seed).sample(WORDS, 2 + seed % 4)) for seed in range(200)})
VALUE_OPTIONS = ["--method=va", "--layers=1"]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "tuned"


@pytest.fixture
def tune(forevec, tiny_model, output):
    def run(*arguments, model=tiny_model, status=0):
        options = ["-m", model, "-o", output, "--precision=f32", "--threads=1", "--overwrite"]
        process = forevec("tune", *arguments, *options, "--json", status=status)
        return process.stderr if status else json.loads(process.stdout)

    return run


@pytest.fixture
def get_test_score(forevec, output):
    def run(task, *options):
        options = ["-m", output, "--precision=f32", "--json", *options]
        return json.loads(forevec("eval", task, *options).stdout)[0]["score"]

    return run


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_json(path, orient="records", lines=True)
    return path


def write_synthetic_task(directory, vectors):
    """Writes a similarity task whose gold scores are the dot products of `vectors`."""
    generator = random.Random(0)
    for split in ("dev", "test"):
        pairs = [generator.sample(range(len(TEXTS)), 2) for _ in range(300)]
        rows = [
            {"sentence1": TEXTS[a], "sentence2": TEXTS[b], "score": float(vectors[a] @ vectors[b])}
            for a, b in pairs
        ]
        write_table(directory / f"{split}.jsonl", rows)
    return directory


def get_accepted_steps(report):
    return [trial["step"] for trial in report["trials"] if trial["kept"]]


def test_selects_best_template_site_and_layer(
    tune, get_test_score, embed, tiny_model, output, tmp_path
):
    target_vectors = embed(tiny_model, TEXTS, *VALUE_OPTIONS)
    report = tune(write_synthetic_task(tmp_path / "task", target_vectors))
    assert (report["template"], report["summary"], report["depth"]) == ("plain", "value/all 1", 2)
    assert report["trials"][0]["score"] < 80
    assert report["count"] == 150
    curves = {(curve["template"], curve["site"]): curve["scores"] for curve in report["curves"]}
    assert len(curves) == 12
    assert curves["plain", "value"][1] == pytest.approx(100, abs=0.01)
    assert get_test_score(tmp_path / "task") == pytest.approx(100, abs=0.01)
    np.testing.assert_allclose(embed(output, TEXTS), target_vectors, atol=1e-6)


def test_fuses_informative_readouts(tune, get_test_score, embed, tiny_model, tmp_path):
    parts = [
        embed(tiny_model, TEXTS, *VALUE_OPTIONS),
        embed(tiny_model, TEXTS, *VALUE_OPTIONS, "--site=hidden"),
    ]
    report = tune(
        write_synthetic_task(tmp_path / "task", np.hstack(parts)),
        *VALUE_OPTIONS,
        "--template=plain",
    )
    assert get_accepted_steps(report)[-1] == "fusion"
    assert sorted(report["summary"].split(" + ")) == ["0.71 hidden/all 1", "0.71 value/all 1"]
    assert get_test_score(tmp_path / "task") == pytest.approx(100, abs=0.01)


@pytest.mark.parametrize("whiten", [False, True])
def test_selects_projection_or_whitening(tune, get_test_score, embed, tiny_model, tmp_path, whiten):
    target_vectors = PCA(8, whiten=whiten).fit_transform(embed(tiny_model, TEXTS, *VALUE_OPTIONS))
    target_vectors /= np.linalg.norm(target_vectors, axis=1, keepdims=True)
    fixed_options = [*VALUE_OPTIONS, "--site=value", "--template=plain", "--dimensions=8"]
    report = tune(write_synthetic_task(tmp_path / "task", target_vectors), *fixed_options)
    assert get_accepted_steps(report)[-1] == ("whitening" if whiten else "projection")
    assert report["dimensions"] == 8
    assert get_test_score(tmp_path / "task") > 95


def test_fast_drops_layers_with_small_gain(tune, embed, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    for name in tensors:
        if "layers.0" not in name and ("o_proj" in name or "down_proj" in name):
            tensors[name] = tensors[name] * 0.01
    save_file(tensors, model / "model.safetensors")
    base_options = ["--method=mean", "--template=plain"]
    task = write_synthetic_task(tmp_path / "task", embed(model, TEXTS, *base_options, "--layers=1"))
    base_options.append("--site=hidden")
    best, fast = (
        tune(task, *base_options, model=model),
        tune(task, *base_options, "--fast", model=model),
    )
    assert fast["score"] >= best["score"] - 1
    assert fast["depth"] == 1


def make_labelled_rows():
    return [
        {"text": text, "label": "cold" in text, "a": text[0] < "q", "b": len(text) > 22}
        for text in TEXTS
    ]


def write_retrieval_task(directory):
    corpus = [{"_id": f"d{index}", "text": text} for index, text in enumerate(["", *TEXTS[:60]])]
    write_table(directory / "corpus.jsonl", corpus)
    queries = [{"_id": row["_id"], "text": row["text"][:-2]} for row in corpus[1:]]
    write_table(directory / "queries.jsonl", queries)
    qrels = [{"query-id": row["_id"], "corpus-id": row["_id"], "score": 1} for row in queries]
    write_table(directory / "qrels/train.jsonl", qrels)
    (directory / "qrels/test.tsv").write_bytes(b"\xff never read")
    return directory


TRIPLETS = [{"anchor": t, "positive": f"{t} a", "negative": t[::-1]} for t in TEXTS[:40]]
KINDS = {
    "clustering": lambda directory: [
        write_table(directory / "a.jsonl", make_labelled_rows()),
        "-i",
        "Why?",
    ],
    "aspects": lambda directory: [
        write_table(directory / "a.jsonl", make_labelled_rows()[::3]),
        "--aspect=a=Who?",
        "--aspect=b=Why?",
    ],
    "triplets": lambda directory: [write_table(directory / "a.jsonl", TRIPLETS)],
    "retrieval": lambda directory: [write_retrieval_task(directory)],
}


@pytest.mark.parametrize("kind", KINDS)
def test_step_is_accepted_only_with_higher_score_and_win_rate(tune, embed, output, tmp_path, kind):
    report = tune(*KINDS[kind](tmp_path / "task"))
    assert report["kind"] == kind
    best, *trials = report["trials"]
    assert {"layers", "routing", "centring", "whitening"} <= {trial["step"] for trial in trials}
    for trial in trials:
        assert trial["kept"] == (trial["score"] > best["score"] and trial["wins"] >= 80)
        best = trial if trial["kept"] else best
    assert report["score"] == best["score"]
    assert embed(output, TEXTS[:2]).shape == (2, report["dimensions"])
    instruction = json.loads((output / "forevec.json").read_text()).get("instruction")
    assert instruction == ("Why?" if kind == "clustering" else None)


def test_unlabelled_texts_fit_mean_and_pca_projection(tune, embed, tiny_model, output, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    untuned_vectors = embed(tiny_model, TEXTS, "-i", "Why?", "--method=aligned-wva")

    def assert_same_cosines(expected):
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
        actual = embed(output, TEXTS)
        np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=2e-3)

    tune(tmp_path / "texts.txt", "-i", "Why?")
    assert_same_cosines(untuned_vectors - untuned_vectors.mean(0))
    report = tune(tmp_path / "texts.txt", "-i", "Why?", "--dimensions=5")
    pca = PCA(5, svd_solver="full")
    assert_same_cosines(pca.fit_transform(untuned_vectors))
    explained_variance = 100 * pca.explained_variance_ratio_.sum()
    assert report["variance_kept"] == pytest.approx(explained_variance, abs=0.01)
    assert tune(tmp_path / "texts.txt", "--limit=30")["count"] == 30


def test_report_plots_each_layer_and_rerun_requires_overwrite(forevec, tiny_model, output):
    data = write_table(output.parent / "a.jsonl", make_labelled_rows()[::4])
    command = ["tune", data, "-m", tiny_model, "-o", output]
    lines = forevec(*command).stdout.splitlines()
    assert lines[2].split()[0] == "layer"
    assert [line.split()[0] for line in lines[3:6]] == ["0", "1", "2"]
    assert "#" * 12 in "".join(lines[3:6])
    assert "--overwrite" in forevec(*command, status=2).stderr


@pytest.mark.parametrize(
    ("name", "rows", "input_path", "options", "message"),
    [
        ("test.jsonl", make_labelled_rows(), "", [], "a test split"),
        ("test.jsonl", make_labelled_rows(), "test.jsonl", [], "a test split"),
        ("dev.jsonl", make_labelled_rows(), "", ["--split=test"], "a test split"),
        ("a/b/test.jsonl", [{"text": "a"}], "", [], "a test split"),
        ("sts-test.jsonl", make_labelled_rows(), "sts-test.jsonl", [], "a test split"),
        ("test/a.jsonl", make_labelled_rows(), "test/a.jsonl", [], "a test split"),
        ("dev.jsonl", [*make_labelled_rows(), {"split": "test"}], "", [], "a test split"),
        ("dev.jsonl", make_labelled_rows()[:5], "", [], "has only 5"),
        ("dev.jsonl", [{"text": text, "label": 1} for text in TEXTS], "", [], "only one label"),
        ("dev.jsonl", make_labelled_rows(), "", ["--fast", "--layers=1"], "leave out --layers"),
        (
            "dev.jsonl",
            make_labelled_rows(),
            "",
            ["-i", "Why?", "--try=<{text}>"],
            "no instruction placeholder",
        ),
        ("dev.jsonl", [{"text": text} for text in TEXTS], "", ["--fast"], "has no labels"),
        ("dev.jsonl", [{"text": "a"}] * 50, "", [], "gives 1 distinct"),
    ],
)
def test_invalid_tuning_input_is_rejected(
    tune, output, tmp_path, name, rows, input_path, options, message
):
    write_table(tmp_path / "data" / name, rows)
    assert message in tune(tmp_path / "data" / input_path, *options, status=2)
    assert not output.exists()
