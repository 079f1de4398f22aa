"""The plugin's flash attention calls, against a CPU mock with the same contract.

Checks the packing of rows and its metadata, and the host build of the fused row kernels. `./dev
check-gpu` checks the CUDA kernels.
"""

import itertools
import json
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda.bindings import nvrtc

from families import (
    FAMILIES,
    LONG_TEXT,
    SHORT_TEXT,
    TEXTS,
    build_model,
    compute_expected_vectors,
    randomize_weights,
    save_model,
)
from forevec import Embedder, train
from reference import cosine


def compute_attention(queries, keys, values, causal, scale, window_left, window_right):
    """Attention for one block, aligned at the last key. A negative window size is unlimited."""
    group_size = queries.shape[1] // keys.shape[1]
    keys, values = (x.float().repeat_interleave(group_size, 1) for x in (keys, values))
    distances = torch.arange(len(keys) - len(queries), len(keys))[:, None] - torch.arange(len(keys))
    window_right = 0 if causal else window_right
    is_masked = (distances > window_left) & (window_left >= 0) | (-distances > window_right) & (
        window_right >= 0
    )
    scores = torch.einsum("qhd,khd->hqk", queries.float(), keys) * scale
    scores = scores.masked_fill(is_masked, -torch.inf)
    lse = scores.logsumexp(-1) if len(keys) else torch.full(scores.shape[:2], torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), values), lse


FlashCall = namedtuple("FlashCall", "block_count query_count key_count")


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setenv("FOREVEC_FUSED_KERNELS", "0")
    calls = []

    def kernel(
        q,
        k,
        v,
        q_starts,
        k_starts,
        max_query_length,
        max_key_length,
        dropout,
        causal,
        debug,
        **options,
    ):
        assert q.dtype == k.dtype == v.dtype == torch.bfloat16
        assert q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
        assert (dropout, debug) == (0, False)
        assert q_starts.dtype == k_starts.dtype == torch.int32
        assert len(q_starts) == len(k_starts)
        assert (q_starts[0], q_starts[-1]) == (0, len(q))
        assert 0 < q_starts.diff().min() <= q_starts.diff().max() <= max_query_length
        key_counts = options.get("seqused_k")
        if key_counts is None:
            key_counts = k_starts.diff()
            assert k_starts[0] == 0
            assert key_counts.min() > 0
        assert key_counts.max() <= max_key_length
        assert (k_starts[:-1] + key_counts).max() <= len(k)
        calls.append(FlashCall(len(q_starts) - 1, len(q), len(k)))

        window_sizes = [options.get(f"window_size_{side}", -1) for side in ("left", "right")]
        blocks = zip(itertools.pairwise(q_starts), k_starts[:-1], key_counts, strict=True)
        outputs, lses = zip(
            *(
                compute_attention(
                    q[a:b],
                    k[c : c + n],
                    v[c : c + n],
                    causal,
                    options.get("scale", 1),
                    *window_sizes,
                )
                for (a, b), c, n in blocks
            ),
            strict=True,
        )
        output = torch.cat(outputs).to(q.dtype).contiguous()
        return output, torch.cat(lses, 1), *[torch.empty(0) for _ in range(3)]

    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", kernel, "AutogradCPU")
    yield calls
    library._destroy()


@pytest.mark.parametrize("family", ["llama2", "ministral", "gemma3-bidirectional"])
def test_packed_blocks_match_cpu_backend(calls, tmp_path, family):
    save_model(randomize_weights(build_model(FAMILIES[family].config(), tmp_path)), tmp_path)
    texts = [LONG_TEXT + " Why?", SHORT_TEXT, "a", LONG_TEXT]
    f32_embedder = Embedder(
        tmp_path, method="last", template="one-word", device="cpu", precision="f32"
    )
    packed_embedder = Embedder(
        tmp_path, method="last", template="one-word", device="torch-cpu", precision="bf16"
    )
    for positions in ["last", "text", "all"]:
        vectors = [
            embedder.with_recipe(positions=positions).encode(texts)
            for embedder in (f32_embedder, packed_embedder)
        ]
        assert cosine(*vectors).min() >= 0.999
    assert max(calls).block_count >= len(texts)


def test_packed_training_step_matches_padded(calls, tiny_model, tmp_path):
    rows = [
        {"instruction": "What?", "input": text, "output": text[-9:]}
        for text in (SHORT_TEXT, LONG_TEXT)
    ]
    table = tmp_path / "rows.jsonl"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run_first_step(precision):
        output = tmp_path / precision
        options = {"steps": 1, "answer_weight": 0, "device": "torch-cpu", "precision": precision}
        train("instemb", table, output, tiny_model, **options)
        line = json.loads((output / "log.jsonl").read_text())
        return line["loss"], line["gradient_norm"]

    padded_result = run_first_step("f32")
    assert not calls
    np.testing.assert_allclose(run_first_step("bf16"), padded_result, rtol=0.03)
    assert max(calls).block_count == 3 * (len(rows) + 1)  # Plus one reconstruction example.


# The fused kernels require sizes that are multiples of their chunk size.
FUSED_SIZES = {"intermediate_size": 104, "head_dim": 48, "max_position_embeddings": 1024}
FUSED_OPTIONS = {"device": "torch-cpu", "precision": "bf16"}


@pytest.fixture
def fused_kernels(calls, monkeypatch):
    monkeypatch.delenv("FOREVEC_FUSED_KERNELS")


def build_fused_model(family, directory, **changes):
    model = randomize_weights(
        build_model(FAMILIES[family].config(**FUSED_SIZES | changes), directory)
    )
    save_model(model, directory)
    return model


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama-biases", {}),
        ("smollm3-window", {}),
        ("mistral-bidirectional", {}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("gemma3", {}),
        ("gemma3-bidirectional", {"sliding_window": 512}),
        ("phi3", {"hidden_size": 192, "head_dim": 32, "partial_rotary_factor": 0.5}),
    ],
)
@pytest.mark.usefixtures("calls", "fused_kernels")
def test_fused_kernels_match_transformers_at_every_site(tmp_path, family, changes):
    model = build_fused_model(family, tmp_path, **changes)
    embedder = Embedder(tmp_path, method="last", template="plain", layers="all", **FUSED_OPTIONS)
    assert "fused kernels" in embedder.describe()["hardware"]
    for (site, positions), reference in compute_expected_vectors(
        model.base_model, tmp_path
    ).items():
        vectors = embedder.with_recipe(site=site, positions=positions).encode(TEXTS)
        assert cosine(vectors, reference).min() >= 0.999, (site, positions)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("fused_kernels")
def test_cascade_attention_matches_f32_without_copying_long_prefixes(calls, tmp_path, seed):
    build_fused_model("qwen3", tmp_path)
    random = np.random.default_rng(seed)

    def make_text(length):
        return "".join(random.choice(list("abcde "), length))

    template = make_text(150) + "{text}{instruction}"
    texts = [make_text(length) for length in (100, 4, 80, random.integers(1, 60))]
    instructions = [make_text(random.integers(1, 9)) + str(index) for index in range(6)]
    recipe = {"method": "last", "template": template}
    vectors = [
        Embedder(tmp_path, **recipe, **options).encode(texts, instruction=instructions)
        for options in ({"device": "cpu", "precision": "f32"}, FUSED_OPTIONS)
    ]
    assert cosine(*vectors).min() >= 0.999
    assert all(call.key_count < 2 * call.query_count + 64 for call in calls)


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("family", ["qwen3", "gemma3"])  # Gemma 3 has a sliding window.
def test_cached_prefix_is_not_recomputed(calls, tmp_path, monkeypatch, family, is_fused):
    monkeypatch.setenv("FOREVEC_FUSED_KERNELS", str(int(is_fused)))
    build_fused_model(family, tmp_path)
    prefix_length = 300  # A lower bound, in tokens.
    recipe = {"method": "last", "template": "q1" * (prefix_length // 2) + ": {text}."}
    f32_embedder = Embedder(tmp_path, **recipe, device="cpu", precision="f32")
    embedder = Embedder(tmp_path, **recipe, **FUSED_OPTIONS)
    texts = [f"{letter}{index}?" for letter in "xy" for index in range(8)]
    cold_vectors = embedder.encode(texts)
    assert cosine(cold_vectors, f32_embedder.encode(texts)).min() >= 0.999
    assert max(call.query_count for call in calls) >= prefix_length

    calls.clear()
    assert cosine(embedder.encode(["z"]), f32_embedder.encode(["z"])).min() >= 0.999
    np.testing.assert_array_equal(embedder.encode(texts), cold_vectors)
    assert max(call.query_count for call in calls) < prefix_length
    if family == "qwen3":
        assert max(call.key_count for call in calls) < 2 * prefix_length


@pytest.mark.usefixtures("fused_kernels")
def test_fused_kernels_are_the_default_and_can_be_disabled(tmp_path, monkeypatch):
    build_fused_model("qwen3", tmp_path)
    assert Embedder(tmp_path, **FUSED_OPTIONS).describe()["hardware"].endswith("fused kernels")
    monkeypatch.setenv("FOREVEC_FUSED_KERNELS", "0")
    assert Embedder(tmp_path, **FUSED_OPTIONS).describe()["hardware"].endswith("flash attention")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_row_kernels_compile_with_nvrtc(architecture):
    source = Path(__file__).parents[2] / "src/backends/torch/plugin/row_kernels.h"
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), b"row_kernels.h", 0, [], [])
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"-default-device"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
