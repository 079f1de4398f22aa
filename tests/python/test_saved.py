"""Manually constructed saved embedders, against the same computation on Transformers' states."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from scipy.special import softmax

import reference
from tiny import write_embedder

TEXT = "My parcel never came."
WIDTH = 64
LOOK_AHEAD_COUNT = 3
MIN_EXACT_COSINE = 0.99999


def make_random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def l2_normalize(vector):
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def make_dense_layer(inputs, outputs, activation):
    return {"inputs": inputs, "outputs": outputs, "bias": True, "activation": activation}


@pytest.fixture
def save_embedder(tiny_model, tmp_path):
    def write(tensors, **keys):
        recipe = {"documents": {"plain": ["<{text}>"]}, "max_tokens": 64}
        return write_embedder(tmp_path, tiny_model, recipe | keys, tensors)

    return write


@pytest.fixture(scope="module")
def reference_model(tiny_model):
    return reference.load_model(tiny_model)


@pytest.fixture
def look_ahead_embedder(save_embedder):
    read_out = {"site": "hidden", "layers": [2], "positions": "daap"}
    return save_embedder(
        {"look_ahead": make_random(LOOK_AHEAD_COUNT, WIDTH)},
        eos=True,
        look_ahead=LOOK_AHEAD_COUNT,
        read_out=read_out,
    )


@torch.no_grad()
def test_look_ahead_tokens_match_transformers(embed, reference_model, look_ahead_embedder):
    model, tokenizer = reference_model
    ids = [*tokenizer(f"<{TEXT}>").input_ids, tokenizer.eos_token_id]
    inputs = torch.cat(
        [model.embed_tokens(torch.tensor(ids)), torch.tensor(make_random(LOOK_AHEAD_COUNT, WIDTH))]
    )
    states = model(inputs_embeds=inputs[None]).last_hidden_state[0, -LOOK_AHEAD_COUNT - 1 :].numpy()
    anchor, look_ahead_mean = states[0], states[1:].mean(axis=0)

    for options, expected in [
        ([], anchor + look_ahead_mean),
        (["--method", "instemb"], anchor + look_ahead_mean),
        (["--positions", "anchor"], anchor),
        (["--positions", "look-ahead"], look_ahead_mean),
        (["--positions", "anchor-and-look-ahead"], states.mean(axis=0)),
    ]:
        assert (
            reference.cosine(embed(look_ahead_embedder, [TEXT], *options)[0], expected)
            >= MIN_EXACT_COSINE
        )


def test_max_tokens_truncates_only_text(embed, look_ahead_embedder):
    long_text = TEXT * 20
    truncated_vector = embed(
        look_ahead_embedder, [long_text], "--max-tokens", 16, "--overflow", "cut"
    )[0]
    prefix_vectors = embed(look_ahead_embedder, [long_text[:end] for end in range(1, 50)])
    assert (
        max(reference.cosine(truncated_vector, prefix_vector) for prefix_vector in prefix_vectors)
        >= MIN_EXACT_COSINE
    )


def test_look_ahead_vectors_do_not_depend_on_batch(embed, look_ahead_embedder):
    single_vectors = embed(look_ahead_embedder, [TEXT], precision="int8")
    batched_vectors = embed(look_ahead_embedder, [TEXT[:9], TEXT, TEXT * 2, TEXT], precision="int8")
    assert batched_vectors[1].tobytes() == batched_vectors[3].tobytes() == single_vectors.tobytes()


def test_fingerprint_depends_on_look_ahead_vectors(forevec, look_ahead_embedder, tmp_path_factory):
    other = shutil.copytree(look_ahead_embedder, tmp_path_factory.mktemp("other") / "embedder")

    def get_fingerprint(directory):
        return json.loads(forevec("info", "--json", "-m", directory).stdout)["fingerprint"]

    assert get_fingerprint(other) == get_fingerprint(look_ahead_embedder)
    save_file({"look_ahead": -make_random(LOOK_AHEAD_COUNT, WIDTH)}, other / "forevec.safetensors")
    assert get_fingerprint(other) != get_fingerprint(look_ahead_embedder)


@pytest.mark.parametrize("fusion", ["join", "sum"])
def test_gates_router_and_centering_match_reference(embed, reference_model, save_embedder, fusion):
    width = 2 * WIDTH if fusion == "join" else WIDTH
    tensors = {
        "centre": make_random(width) / 20,
        "router.1.0.weight": make_random(5, 2 * WIDTH),
        "router.1.0.bias": make_random(5),
        "router.1.1.weight": make_random(2, 5),
        "router.1.1.bias": make_random(2),
    }
    router = [make_dense_layer(2 * WIDTH, 5, "tanh"), make_dense_layer(5, 2, "identity")]
    read_outs = [
        {"site": "hidden", "layers": [0, 1], "positions": "all", "gate": 0.5},
        {"site": "aligned", "layers": [1, 2], "positions": "last", "router": router},
    ]
    directory = save_embedder(tensors, read_out=read_outs, fusion=fusion, centre=True)

    model, tokenizer = reference_model
    sites = reference.read_sites(model, tokenizer(f"<{TEXT}>").input_ids)
    layers = sites["aligned"][1:, -1]
    router_hidden = (
        tensors["router.1.0.weight"] @ l2_normalize(layers).ravel() + tensors["router.1.0.bias"]
    )
    weights = softmax(
        tensors["router.1.1.weight"] @ np.tanh(router_hidden) + tensors["router.1.1.bias"]
    )
    parts = [
        0.5 * l2_normalize(sites["hidden"][:2].mean(axis=(0, 1))),
        l2_normalize(weights @ layers),
    ]
    fused = np.concatenate(parts) if fusion == "join" else sum(parts)
    assert (
        reference.cosine(embed(directory, [TEXT])[0], l2_normalize(fused) - tensors["centre"])
        >= MIN_EXACT_COSINE
    )


LAST_TOKEN_READOUT = {"site": "hidden", "layers": [2], "positions": "last"}


@pytest.mark.parametrize(
    ("tensors", "keys", "message"),
    [
        ({"look_ahead": make_random(2, 7)}, {"look_ahead": 2}, "look-ahead vectors have 7 values"),
        ({"look_ahead": make_random(2, WIDTH)}, {"look_ahead": 3}, "look_ahead"),
        ({"centre": make_random(7)}, {"centre": True}, "centre of this embedder has 7"),
        ({}, {"read_out": LAST_TOKEN_READOUT | {"positions": "daap"}}, "need look-ahead tokens"),
        ({}, {"read_out": []}, "0 read-outs"),
        ({}, {"read_out": [LAST_TOKEN_READOUT | {"gate": 0}] * 2}, "every gate"),
        (
            {},
            {
                "read_out": [LAST_TOKEN_READOUT, LAST_TOKEN_READOUT | {"site": "value"}],
                "fusion": "sum",
            },
            "cannot be summed",
        ),
    ],
)
def test_inconsistent_embedder_is_rejected(forevec, save_embedder, tensors, keys, message):
    directory = save_embedder(tensors, **{"read_out": LAST_TOKEN_READOUT} | keys)
    assert message in forevec("embed", "--text=a", "-m", directory, status=2).stderr


def test_instemb_requires_trained_embedder(forevec, tiny_model):
    process = forevec("embed", "--text=a", "-m", tiny_model, "--method", "instemb", status=2)
    assert "forevec train instemb" in process.stderr
