"""`Embedder` against the CLI, and its behavior with threads, processes and signals."""

import copy
import json
import pickle
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from forevec import Embedder, Error, InputError, TextError
from tiny import write_tiny_model

TEXTS = ["The parcel never came.", "a", "Das Essen war kalt 🥶", "the service was slow. " * 40]
INSTRUCTIONS = ["What went wrong?", "How was the food?"]


@pytest.fixture(scope="module")
def embedder(tiny_model):
    return Embedder(tiny_model, precision="int8", threads=1)


def assert_same_bytes(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("keywords", "options"),
    [
        ({}, []),
        ({"method": "va", "layers": range(1, 3)}, ["--method", "va", "--layers", "1-2"]),
        (
            {"site": "hidden", "positions": "all", "template": "x {text}", "layers": 1},
            ["--site", "hidden", "--positions", "all", "--template", "x {text}", "--layers", "1"],
        ),
        ({"max_tokens": 40, "dimensions": np.int64(16)}, ["--max-tokens=40", "--dimensions=16"]),
        ({"max_tokens": 40, "overflow": "cut"}, ["--max-tokens", "40", "--overflow", "cut"]),
    ],
)
def test_vectors_match_cli(tiny_model, embed, keywords, options):
    vectors = Embedder(tiny_model, precision="int8", **keywords).encode(TEXTS)
    assert_same_bytes(vectors, embed(tiny_model, TEXTS, *options, precision="int8"))


def test_output_shape_depends_on_argument_types(embedder, tiny_model, embed):
    expected = embed(
        tiny_model, TEXTS, "-i", INSTRUCTIONS[0], "-i", INSTRUCTIONS[1], precision="int8"
    )
    assert_same_bytes(embedder.encode(TEXTS, instruction=INSTRUCTIONS), expected)
    assert_same_bytes(embedder.encode(TEXTS, INSTRUCTIONS[:1]), expected[:, :1])
    assert_same_bytes(embedder.encode(TEXTS, INSTRUCTIONS[1]), expected[:, 1])
    assert_same_bytes(embedder.encode(TEXTS[2], INSTRUCTIONS), expected[2])
    assert_same_bytes(embedder.encode(TEXTS[2], INSTRUCTIONS[1]), expected[2, 1])
    assert embedder.encode([]).shape == (0, embedder.get_sentence_embedding_dimension())


def test_describe_matches_cli_info(embedder, tiny_model, forevec):
    info = json.loads(forevec("info", "-m", tiny_model, "--json").stdout)
    assert embedder.fingerprint == info["fingerprint"]
    assert embedder.describe()["recipe"] == info["recipe"]


@pytest.mark.parametrize(
    "make_column",
    [
        tuple,
        iter,
        lambda texts: np.array([text or "" for text in texts]),
        lambda texts: [text or float("nan") for text in texts],
        lambda texts: pd.Series(texts, index=[3, 2, 1]),
        lambda texts: pd.Series(texts, dtype="string"),
        lambda texts: pd.Series(texts, dtype="category"),
        pa.array,
        lambda texts: pa.chunked_array([texts[:1], texts[1:]], pa.large_string()),
    ],
)
def test_columns_keep_their_order_and_missing_texts_have_zeros(embedder, make_column):
    vectors = embedder.encode(make_column([TEXTS[0], None, TEXTS[2]]))
    assert_same_bytes(vectors[::2], embedder.encode(TEXTS[:3:2]))
    assert not vectors[1].any()


@pytest.mark.parametrize(
    "texts",
    [pd.DataFrame({"text": TEXTS}), pa.table({"text": TEXTS}), {"text": "a"}, {"a"}, b"a", [["a"]]],
)
def test_non_string_column_raises_type_error(embedder, texts):
    with pytest.raises(TypeError, match="must be a"):
        embedder.encode(texts)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"methd": "va"}, TypeError, "'methd'"),
        ({"threads": "2"}, TypeError, "threads must be an integer"),
        ({"dimensions": 2.5}, TypeError, "dimensions must be an integer"),
        ({"method": "vb"}, InputError, "aligned-wva"),
        ({"precision": "f16"}, InputError, "int8, bf16, f32"),
        ({"threads": -1}, InputError, "threads"),
        ({"dimensions": 0}, InputError, "dimensions"),
        ({"max_tokens": -5}, InputError, "-5"),
        ({"layers": [7]}, InputError, "7"),
    ],
)
def test_invalid_option_raises_descriptive_error(tiny_model, keywords, error, message):
    with pytest.raises(error, match=message):
        Embedder(tiny_model, **keywords)


def test_text_error_has_index_and_leaves_embedder_usable(embedder):
    strict_embedder = embedder.with_recipe(max_tokens=64, overflow="error")
    for texts, problem in [(TEXTS, "64"), ([*TEXTS[:3], "half \ud83d"], "UTF-8")]:
        with pytest.raises(TextError, match=f"^text 3: .*{problem}") as error_info:
            strict_embedder.encode(texts)
        assert pickle.loads(pickle.dumps(error_info.value)).index == 3
        assert isinstance(error_info.value, ValueError)
    with pytest.raises(InputError, match="empty"):
        strict_embedder.encode("a", [])
    assert_same_bytes(strict_embedder.encode(TEXTS[:3]), embedder.encode(TEXTS[:3]))


def test_encode_accepts_sentence_transformers_keywords(embedder):
    normalized = embedder.encode(TEXTS)
    assert_same_bytes(embedder.encode(TEXTS, batch_size=1, show_progress_bar=True), normalized)
    assert_same_bytes(embedder.encode("b", prompt="query: "), embedder.encode("query: b"))
    reduced = embedder.with_recipe(dimensions=8).encode(TEXTS)
    assert_same_bytes(embedder.encode(TEXTS, truncate_dim=8), reduced)

    unnormalized = embedder.encode([*TEXTS, ""], normalize_embeddings=False)
    assert not np.allclose(np.linalg.norm(unnormalized[:-1], axis=1), 1)
    cosines = embedder.similarity(unnormalized, normalized)
    np.testing.assert_allclose(
        cosines, np.vstack([normalized @ normalized.T, np.zeros(4)]), atol=1e-6
    )
    pairs = embedder.similarity_pairwise(unnormalized[:-1], normalized[::-1])
    np.testing.assert_allclose(pairs, np.fliplr(cosines[:-1]).diagonal(), atol=1e-6)


@pytest.mark.parametrize("site", ["value", "attention", "aligned", "hidden"])
def test_readouts_match_single_layer_vectors(embedder, site):
    readouts = embedder.readouts([*TEXTS, ""], INSTRUCTIONS, site=site, positions="all")
    assert readouts.shape[:3] == (5, 2, 3)
    for layer in range(3):
        layer_embedder = embedder.with_recipe(site=site, positions="all", layers=layer)
        expected = layer_embedder.encode([*TEXTS, ""], INSTRUCTIONS, normalize_embeddings=False)
        np.testing.assert_allclose(readouts[:, :, layer], expected, atol=1e-5)


def test_pickle_is_small_and_loads_from_another_directory(tiny_model, monkeypatch, tmp_path):
    monkeypatch.chdir(tiny_model.parent)
    embedder = Embedder(tiny_model.name, method="va").with_recipe(layers="0")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(embedder)
    assert len(pickled) < 1000
    assert_same_bytes(pickle.loads(pickled).encode(TEXTS), embedder.encode(TEXTS))
    assert copy.deepcopy(embedder) is embedder


def test_pickle_pins_commit(small_model):
    name, commit = small_model.split("@")
    assert f"{name}@{commit}".encode() in pickle.dumps(Embedder(small_model))


def test_unpickling_rejects_changed_model(tiny_model, tmp_path):
    pickled = pickle.dumps(Embedder(shutil.copytree(tiny_model, tmp_path / "model")))
    shutil.rmtree(tmp_path / "model")
    write_tiny_model(tmp_path / "model", seed=1)
    with pytest.raises(Error, match="other vectors"):
        pickle.loads(pickled)


def test_concurrent_encode_matches_serial(embedder):
    instructions = [f"Question {number}?" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        vectors = list(
            pool.map(lambda instruction: embedder.encode(TEXTS, instruction), instructions)
        )
    assert_same_bytes(np.stack(vectors, axis=1), embedder.encode(TEXTS, instructions))


def test_encode_releases_gil_and_handles_sigint(embedder):
    """The full call would take minutes, and the timer could not fire if it held the GIL."""
    texts = [f"{number} {TEXTS[3] * 4}" for number in range(50_000)]
    signal_times = []

    def interrupt():
        signal_times.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)

    threading.Timer(1, interrupt).start()
    start_time = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        embedder.encode(texts)
    assert signal_times[0] - start_time < 10
    assert time.monotonic() - signal_times[0] < 5
    assert embedder.encode("a").any()


def test_python_exits_cleanly_while_a_thread_embeds(run_python, tiny_model):
    script = """
        import sys, threading, time
        from forevec import Embedder

        def work(embedder=Embedder(sys.argv[1])):
            while True:
                embedder.encode([f"text {number}" for number in range(20)])

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.5)
    """
    run_python(script, tiny_model)


def test_fork_works_before_first_encode_and_suggests_spawn_after(run_python, tiny_model):
    script = """
        import multiprocessing, sys
        import forevec

        embedder = forevec.Embedder(sys.argv[1], threads=2)

        def in_worker(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply_async(embedder.encode, ["a"]).get(60)

        assert (in_worker("fork") == embedder.encode("a")).all()
        assert (in_worker("spawn") == embedder.encode("a")).all()
        try:
            in_worker("fork")
        except forevec.Error as error:
            print(error)
    """
    assert "spawn" in run_python(script, tiny_model)


@pytest.mark.parametrize("order", ["torch, forevec", "forevec, torch"])
def test_coexists_with_pytorch_in_either_import_order(run_python, tiny_model, embedder, order):
    script = f"""
        import sys, {order}

        def compute():
            assert (torch.ones(500, 500) @ torch.ones(500, 500)).sum(dtype=float) == 500**3

        torch.set_num_threads(2)
        compute()
        print(forevec.Embedder(sys.argv[1], precision="int8", threads=2).encode("a").tolist())
        compute()
    """
    assert json.loads(run_python(script, tiny_model)) == embedder.encode("a").tolist()
