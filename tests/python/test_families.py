"""Every family of models against Transformers' eager attention."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText

from families import (
    FAMILIES,
    LONG_TEXT,
    SHORT_TEXT,
    SLIDING_WINDOW,
    TEXTS,
    TRAINED_CONTEXT,
    build_model,
    compute_actual_vectors,
    compute_expected_vectors,
    compute_min_cosine,
    copy_without_feature,
    make_readout_options,
    randomize_weights,
    save_model,
)
from reference import cosine, load_model

MIN_EXACT_COSINE = 0.99999
GPT2 = "openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
PROSE_TEXTS = [
    "A man is slicing a tomato.",
    "The museum reopens in March, after two years of repairs to its roof.",
    "I was charged twice for one order and nobody answers the phone.",
    "Why do cats purr?",
    "Glaciers form where more snow falls each winter than melts in summer. The old snow is pressed "
    "into grains, then into solid ice, which creeps downhill under its own weight and grinds the "
    "valley into the shape of a U. Where the ice ends, it drops what it has carried: boulders, "
    "gravel and a flour of rock so fine that it turns the lakes below a milky green. Since 1850 "
    "the glaciers of the Alps have lost about 60% of their volume, and villages that once feared "
    "their advance now worry about their summer water.",
]


@pytest.fixture(scope="module", params=FAMILIES)
def family_case(request, tmp_path_factory, embed):
    family = FAMILIES[request.param]
    directory = tmp_path_factory.mktemp(request.param)
    model = randomize_weights(build_model(family.config(), directory))
    save_model(model, directory)
    return SimpleNamespace(
        family=family,
        directory=directory,
        model=model,
        vectors=compute_actual_vectors(embed, directory),
    )


def test_matches_transformers_at_every_site(family_case):
    tokenizer = Tokenizer.from_file(str(family_case.directory / "tokenizer.json"))
    assert len(tokenizer.encode(SHORT_TEXT)) < TRAINED_CONTEXT < len(tokenizer.encode(LONG_TEXT))
    assert 2 * SLIDING_WINDOW < TRAINED_CONTEXT
    assert (
        compute_min_cosine(
            family_case.vectors, compute_expected_vectors(family_case.model, family_case.directory)
        )
        >= MIN_EXACT_COSINE
    )


def test_torch_backend_matches_transformers(family_case, embed):
    """Uses texts with a shared prefix, both with and without padding to a common length."""
    texts = [*TEXTS, LONG_TEXT + " Why?", "a"]
    references = compute_expected_vectors(family_case.model, family_case.directory, texts)
    for key in [("aligned", "last"), ("hidden", "all")]:
        vectors = embed(
            family_case.directory,
            texts,
            *make_readout_options(*key).split(),
            "--device",
            "torch-cpu",
        )
        assert cosine(vectors, references[key]).min() >= MIN_EXACT_COSINE


def test_disabling_any_feature_changes_reference_vectors(family_case, tmp_path):
    for feature in family_case.family.features:
        ablated_model = copy_without_feature(
            feature, family_case.family, family_case.model, tmp_path
        )
        assert (
            compute_min_cosine(
                family_case.vectors, compute_expected_vectors(ablated_model, family_case.directory)
            )
            < 0.9999
        ), feature


def test_loads_legacy_config_and_unprefixed_sharded_tensors(family_case, embed, tmp_path):
    save_model(family_case.model.base_model, tmp_path, max_shard_size="200KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    (tmp_path / "config.json").write_text(json.dumps(family_case.family.config()))
    np.testing.assert_equal(compute_actual_vectors(embed, tmp_path), family_case.vectors)


@pytest.mark.parametrize(("precision", "min_cosine"), [("bf16", 0.9995), ("int8", 0.995)])
def test_lower_precisions_are_close_to_f32(family_case, embed, precision, min_cosine):
    assert (
        compute_min_cosine(
            compute_actual_vectors(embed, family_case.directory, precision=precision),
            family_case.vectors,
        )
        >= min_cosine
    )


@pytest.mark.parametrize("method", ["va", "aligned-wva"])
def test_vectors_do_not_depend_on_batch_or_shared_prefix(family_case, embed, method):
    texts = [LONG_TEXT + " Why?", "0 1 2 3 4", SHORT_TEXT, LONG_TEXT, SHORT_TEXT]
    batched_vectors = embed(family_case.directory, texts, "--method", method, precision="int8")
    for index in [2, 3]:
        single_vectors = embed(
            family_case.directory, [texts[index]], "--method", method, precision="int8"
        )
        np.testing.assert_array_equal(batched_vectors[index], single_vectors[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_reads_half_precision_weights(embed, tmp_path, dtype):
    save_model(
        randomize_weights(build_model(FAMILIES["gpt2"].config(), tmp_path)).to(dtype), tmp_path
    )
    model, _ = load_model(tmp_path)
    assert (
        compute_min_cosine(
            compute_actual_vectors(embed, tmp_path), compute_expected_vectors(model, tmp_path)
        )
        >= MIN_EXACT_COSINE
    )


def test_reads_the_text_model_of_a_multimodal_gemma3(embed, tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = {
        "model_type": "gemma3",
        "text_config": FAMILIES["gemma3"].config(),
        "vision_config": vision | {"num_attention_heads": 2, "image_size": 16, "patch_size": 8},
        "mm_tokens_per_image": 1,
    }
    model = randomize_weights(build_model(config, tmp_path, AutoModelForImageTextToText))
    save_model(model, tmp_path)
    references = compute_expected_vectors(model.model.language_model, tmp_path)
    assert (
        compute_min_cosine(compute_actual_vectors(embed, tmp_path), references) >= MIN_EXACT_COSINE
    )


@pytest.mark.parametrize(
    ("kind", "model_types"),
    [
        ("mixture of experts", ["mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss", "llama4"]),
        ("state-space", ["mamba2", "jamba", "qwen3_next", "recurrent_gemma"]),
        ("an encoder", ["albert", "deberta-v2", "electra", "t5"]),
        ("unknown architecture", ["gpt_neox", "gemma", "olmo2"]),
    ],
)
def test_unsupported_architecture_is_rejected_from_config(forevec, tmp_path, kind, model_types):
    for model_type in model_types:
        AutoConfig.for_model(model_type).save_pretrained(tmp_path)
        message = forevec("embed", "--text=a", "-m", tmp_path, status=2).stderr
        assert model_type in message
        assert kind in message


def assert_int8_fidelity(embed, model):
    for method in ["va", "wva", "aligned-wva", "last"]:
        f32_vectors = embed(model, PROSE_TEXTS, "--method", method)
        cosines = cosine(
            embed(model, PROSE_TEXTS, "--method", method, precision="int8"), f32_vectors
        )
        assert cosines.mean() >= 0.999, method
        assert cosines.min() >= 0.995, method


OUTLIER_CHANNELS = [3, 70, 260]


def add_input_outliers(model):
    """Scales the consuming weights down by the same factor, so the model's output is unchanged."""
    for layer in model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        for source, consumers in [
            (layer.input_layernorm, [attention.q_proj, attention.k_proj, attention.v_proj]),
            (layer.post_attention_layernorm, [mlp.gate_proj, mlp.up_proj]),
            (mlp.up_proj, [mlp.down_proj]),
        ]:
            source.weight[OUTLIER_CHANNELS] *= 1000
            for consumer in consumers:
                consumer.weight[:, OUTLIER_CHANNELS] /= 1000


def add_residual_outliers(model):
    model.embed_tokens.weight[:, OUTLIER_CHANNELS] *= 1000


def add_constant_outliers(model):
    model.embed_tokens.weight[:, OUTLIER_CHANNELS] = 1000 * model.embed_tokens.weight.std()


def add_activation_outliers(model):
    for layer in model.layers:
        layer.mlp.up_proj.weight[OUTLIER_CHANNELS] *= 1000


@pytest.mark.parametrize(
    "add_outliers",
    [add_input_outliers, add_residual_outliers, add_constant_outliers, add_activation_outliers],
)
@torch.no_grad()
def test_int8_fidelity_with_outlier_channels(embed, tmp_path, add_outliers):
    torch.manual_seed(0)
    sizes = {"hidden_size": 264, "intermediate_size": 520, "max_position_embeddings": 1024}
    model = build_model(FAMILIES["llama2"].config(**sizes), tmp_path, AutoModel)
    add_outliers(model)
    assert_int8_fidelity(embed, save_model(model, tmp_path))


def test_real_gpt2_matches_transformers(embed):
    name, _, revision = GPT2.partition("@")
    vectors = compute_actual_vectors(embed, GPT2)
    model, _ = load_model(GPT2)
    directory = Path(hf_hub_download(name, "tokenizer.json", revision=revision)).parent
    assert (
        compute_min_cosine(vectors, compute_expected_vectors(model, directory)) >= MIN_EXACT_COSINE
    )


def test_real_gpt2_keeps_int8_fidelity(embed):
    assert_int8_fidelity(embed, GPT2)
