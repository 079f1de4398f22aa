"""LoRA adapters against PEFT, which applies them without merging."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoModelForCausalLM

from families import (
    FAMILIES,
    build_model,
    compute_actual_vectors,
    compute_expected_vectors,
    compute_min_cosine,
    randomize_weights,
    save_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

ALL_LINEAR = {"target_modules": "all-linear"}
ADAPTERS = {
    "plain": ("llama2", ALL_LINEAR),
    "some-layers": ("qwen3", {"target_modules": r".*layers\.[12]\..*v_proj"}),
    "rslora": ("mistral", ALL_LINEAR | {"use_rslora": True}),
    "fused": ("phi3", ALL_LINEAR),
    "fused-dora": ("phi3", ALL_LINEAR | {"use_dora": True}),
    "transposed": ("gpt2", ALL_LINEAR),
    "transposed-dora": ("gpt2", ALL_LINEAR | {"use_dora": True}),
    "embeddings": ("gpt2", {"target_modules": ["wte", "wpe"]}),
    "scaled-embeddings": ("gemma3", {"target_modules": ["embed_tokens"]}),
    "trained-biases": ("qwen2", ALL_LINEAR | {"bias": "all"}),
    "trained-norms": ("llama2", ALL_LINEAR | {"modules_to_save": ["input_layernorm"]}),
}


def write_adapter(directory, family, options, model_class):
    """Saves a base model and an adapter for it in `directory`. Returns the PEFT model."""
    base = directory / "base"
    save_model(randomize_weights(build_model(FAMILIES[family].config(), base)), base)
    model = model_class.from_pretrained(base, attn_implementation="eager")
    model = get_peft_model(model, LoraConfig(r=3, lora_alpha=5, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory / "adapter")
    return model


@pytest.mark.parametrize("model_class", [AutoModel, AutoModelForCausalLM])
@pytest.mark.parametrize("name", ADAPTERS)
def test_adapter_vectors_match_peft(embed, tmp_path, name, model_class):
    model = write_adapter(tmp_path, *ADAPTERS[name], model_class)
    vectors = compute_actual_vectors(embed, tmp_path / "adapter")
    assert (
        compute_min_cosine(
            vectors, compute_expected_vectors(model.get_base_model(), tmp_path / "base")
        )
        >= 0.99999
    )
    base = AutoModel.from_pretrained(tmp_path / "base", attn_implementation="eager")
    assert compute_min_cosine(vectors, compute_expected_vectors(base, tmp_path / "base")) < 0.999


def test_adapter_does_not_reuse_packed_weights_of_base_model(embed, tmp_path):
    write_adapter(tmp_path, "llama2", ALL_LINEAR, AutoModel)
    compute_actual_vectors(embed, tmp_path / "base", precision="int8")
    vectors = compute_actual_vectors(embed, tmp_path / "adapter", precision="int8")
    assert compute_min_cosine(vectors, compute_actual_vectors(embed, tmp_path / "adapter")) >= 0.995


@pytest.mark.parametrize(
    "option", [{"rank_pattern": {"q_proj": 2}}, {"init_lora_weights": "pissa"}, {"lora_bias": True}]
)
def test_unmergeable_adapter_is_rejected(forevec, tmp_path, option):
    write_adapter(tmp_path, "llama-biases", ALL_LINEAR | option, AutoModel)
    process = forevec("embed", "--text=a", "-m", tmp_path / "adapter", "--method=last", status=2)
    assert next(iter(option)) in process.stderr
    assert "merge_and_unload" in process.stderr


def update_json(source, target, changes):
    target.write_text(json.dumps(json.loads(source.read_text()) | changes))


def get_embed_error(forevec, model):
    return forevec("embed", "--text=a", "-m", model, "--method=last", status=2).stderr


@pytest.mark.parametrize("shard_size", ["1GB", "20kB"])
def test_merged_weights_beside_their_adapter_are_rejected(forevec, tmp_path, shard_size):
    merged_model = write_adapter(tmp_path, "llama2", ALL_LINEAR, AutoModel).merge_and_unload()
    shutil.copytree(tmp_path / "adapter", tmp_path / "both")
    save_model(merged_model, tmp_path / "both", max_shard_size=shard_size)
    assert "both is ambiguous" in get_embed_error(forevec, tmp_path / "both")

    config = tmp_path / "adapter" / "adapter_config.json"
    update_json(config, config, {"base_model_name_or_path": str(tmp_path / "both")})
    assert "both is ambiguous" in get_embed_error(forevec, tmp_path / "adapter")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModel": "modeling_llama_encoder.LlamaEncoderModel"}}, "remote code"),
        ({"architectures": ["LlamaBiModel"]}, "remote code"),
        ({"is_causal": False}, "differs from the base"),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 7.0}}, "differs from the base"),
    ],
)
def test_adapter_whose_config_changes_the_model_is_rejected(forevec, tmp_path, changes, message):
    write_adapter(tmp_path, "llama2", ALL_LINEAR, AutoModel)
    update_json(tmp_path / "base" / "config.json", tmp_path / "adapter" / "config.json", changes)
    error = get_embed_error(forevec, tmp_path / "adapter")
    assert message in error
    assert "adapter/config.json" in error


def test_adapter_trained_on_a_custom_class_is_rejected(forevec, tmp_path):
    write_adapter(tmp_path, "llama2", ALL_LINEAR, AutoModel)
    config = tmp_path / "adapter" / "adapter_config.json"
    mapping = {"base_model_class": "LlamaBiModel", "parent_library": "llm2vec.models"}
    update_json(config, config, {"auto_mapping": mapping})
    assert '"LlamaBiModel", so the model needs' in get_embed_error(forevec, tmp_path / "adapter")


def test_adapter_with_a_qlora_copy_of_the_base_config_gives_the_same_vectors(embed, tmp_path):
    write_adapter(tmp_path, "llama2", ALL_LINEAR, AutoModel)
    without_config = embed(tmp_path / "adapter", ["a"], "--method=last")
    changes = {"quantization_config": {"load_in_4bit": True}, "use_cache": False}
    update_json(tmp_path / "base" / "config.json", tmp_path / "adapter" / "config.json", changes)
    assert (embed(tmp_path / "adapter", ["a"], "--method=last") == without_config).all()
