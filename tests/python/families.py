"""A tiny random model of each family and feature, created with Transformers."""

import json
from dataclasses import dataclass

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from reference import cosine, pool, read_sites
from tiny import VOCAB_SIZE, write_tokenizer

SHORT_TEXT = "The parcel never came."
LONG_TEXT = (
    SHORT_TEXT + " Quiz: why do 12 jumpy foxes vex a big dwarf? Nobody knows, but refunds are late."
)
TEXTS = [SHORT_TEXT, LONG_TEXT]
SITES = ["value", "attention", "aligned", "hidden"]
SLIDING_WINDOW = 9
# Between the token counts of SHORT_TEXT and LONG_TEXT.
TRAINED_CONTEXT = 32

# No size is a multiple of 64. Other keys use each family's defaults.
TOKEN_SETTINGS = {"vocab_size": VOCAB_SIZE, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
GPT2_SIZES = {"n_embd": 72, "n_head": 6, "n_layer": 3, "n_positions": 128}


@dataclass
class Family:
    """`settings` use the config keys of Transformers 4.

    Each entry of `features` disables one feature: either config overrides, or the name suffix of
    parameters to reset to their initial values.
    """

    model_type: str
    settings: dict
    features: list

    def config(self, **changes):
        sizes = GPT2_SIZES if self.model_type == "gpt2" else SIZES
        return {"model_type": self.model_type} | TOKEN_SETTINGS | sizes | self.settings | changes


def make_scaled_rope_family(model_type="llama", **scaling):
    return Family(model_type, {"rope_scaling": scaling}, [{"rope_scaling": None}])


def make_long_rope_settings(frequency_count, name):
    short_factors = [1 + index / 2 for index in range(frequency_count)]
    scaling = {
        "type": name,
        "short_factor": short_factors,
        "long_factor": [3 * factor for factor in short_factors],
    }
    return {"rope_scaling": scaling, "original_max_position_embeddings": TRAINED_CONTEXT}


ORIGINAL_CONTEXT = {"original_max_position_embeddings": TRAINED_CONTEXT}
SLIDING_WINDOW_SETTINGS = {"sliding_window": SLIDING_WINDOW}
NO_WINDOW = {"sliding_window": 128}
GEMMA = SLIDING_WINDOW_SETTINGS | {"head_dim": 20, "query_pre_attn_scalar": 7}
GEMMA3 = GEMMA | {"num_hidden_layers": 7, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}

FAMILIES = {
    "llama2": Family("llama", {"num_key_value_heads": None}, [{"rope_theta": 5e5}, "norm.weight"]),
    "llama-biases": Family(
        "llama",
        {"attention_bias": True, "mlp_bias": True, "head_dim": 10, "rope_theta": 1e5},
        ["o_proj.bias", "gate_proj.bias", "down_proj.bias"],
    ),
    "llama3": make_scaled_rope_family(
        rope_type="llama3",
        factor=8.0,
        low_freq_factor=1.0,
        high_freq_factor=8.0,
        **ORIGINAL_CONTEXT,
    ),
    "rope-linear": make_scaled_rope_family(type="linear", factor=4.0),
    "rope-dynamic": Family(
        "llama",
        {"rope_scaling": {"type": "dynamic", "factor": 4.0}},
        [{"rope_scaling": {"type": "linear", "factor": 4.0}}],
    ),
    "rope-yarn": make_scaled_rope_family("qwen2", type="yarn", factor=4.0, **ORIGINAL_CONTEXT),
    "rope-yarn-tuned": make_scaled_rope_family(
        type="yarn",
        factor=4.0,
        beta_fast=4.0,
        beta_slow=0.1,
        mscale=2.0,
        mscale_all_dim=0.5,
        truncate=False,
        **ORIGINAL_CONTEXT,
    ),
    "smollm3": Family("smollm3", {}, [{"no_rope_layer_interval": 5}]),
    "smollm3-window": Family(
        "smollm3",
        SLIDING_WINDOW_SETTINGS | {"use_sliding_window": True, "no_rope_layers": [1, 0, 0, 1]},
        [NO_WINDOW],
    ),
    "mistral": Family("mistral", SLIDING_WINDOW_SETTINGS, [{"sliding_window": SLIDING_WINDOW + 1}]),
    "ministral": Family(
        "mistral",
        SLIDING_WINDOW_SETTINGS
        | {"head_dim": 12, "layer_types": ["full_attention", "sliding_attention"] * 2},
        [NO_WINDOW],
    ),
    "mistral-bidirectional": Family(
        "mistral",
        SLIDING_WINDOW_SETTINGS | {"is_causal": False},
        [{"is_causal": True}, {"sliding_window": 8}],
    ),
    "qwen2": Family(
        "qwen2",
        SLIDING_WINDOW_SETTINGS | {"max_window_layers": 2},
        ["q_proj.bias", "k_proj.bias", "v_proj.bias", {"use_sliding_window": True}],
    ),
    "qwen2-window": Family(
        "qwen2",
        SLIDING_WINDOW_SETTINGS | {"max_window_layers": 2, "use_sliding_window": True},
        [NO_WINDOW],
    ),
    "qwen3": Family("qwen3", {}, ["q_norm.weight", "k_norm.weight"]),
    "gemma2": Family(
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 2.0},
        [
            NO_WINDOW,
            {"attn_logit_softcapping": None},
            {"query_pre_attn_scalar": 20},
            {"hidden_activation": "silu"},
            "post_attention_layernorm.weight",
            "post_feedforward_layernorm.weight",
        ],
    ),
    "gemma3": Family(
        "gemma3_text",
        GEMMA3,
        [NO_WINDOW, {"rope_scaling": None}, {"rope_local_base_freq": 1e6}, "k_norm.weight"],
    ),
    "gemma3-bidirectional": Family(
        "gemma3_text",
        GEMMA
        | {"use_bidirectional_attention": True, "sliding_window": 10, "sliding_window_pattern": 2}
        | {"rope_theta": 300.0, "rope_local_base_freq": 20.0},
        [{"use_bidirectional_attention": False}, {"sliding_window": 8}],
    ),
    "phi3": Family("phi3", SLIDING_WINDOW_SETTINGS, [NO_WINDOW]),
    "phi3-longrope": Family(
        "phi3", make_long_rope_settings(6, "longrope"), [{"rope_scaling": None}]
    ),
    "phi3-partial": Family(
        "phi3",
        make_long_rope_settings(3, "yarn") | {"partial_rotary_factor": 0.5},
        [{"rope_scaling": None}],
    ),
    "gpt2": Family(
        "gpt2", {}, ["wpe.weight", "ln_1.bias", "c_attn.bias", {"scale_attn_weights": False}]
    ),
}


def build_model(config, directory, model_class=AutoModelForCausalLM):
    """Writes `config` to `directory` and creates a model from it with Transformers."""
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config))
    return model_class.from_config(
        AutoConfig.from_pretrained(directory), attn_implementation="eager"
    ).eval()


def randomize_weights(model):
    """Randomizes all weights: unit norms, zero biases and uniform attention would hide bugs."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter += torch.rand_like(parameter) - 0.5
            elif any(table in name for table in ["embed_tokens", "wte", "wpe"]):
                parameter.normal_(std=0.3)
            else:
                parameter.normal_(std=model.config.get_text_config().hidden_size ** -0.5)
    return model


def save_model(model, directory, **options):
    model.save_pretrained(directory, **options)
    write_tokenizer(directory)
    return directory


def copy_without_feature(feature, family, model, directory):
    """Returns a copy of `model` with `feature` disabled."""
    changes = feature if isinstance(feature, dict) else {}
    ablated_model = build_model(family.config(**changes), directory, AutoModel)
    state = model.base_model.state_dict()
    if not changes:
        initial_state = ablated_model.state_dict()
        state |= {name: initial_state[name] for name in state if name.endswith(feature)}
    ablated_model.load_state_dict(state)
    return ablated_model


def make_readout_options(site, positions="last"):
    return f"--method last --template plain --layers all --site {site} --positions {positions}"


def compute_expected_vectors(model, directory, texts=TEXTS):
    """Returns the reference vectors, keyed by (site, positions)."""
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    activations = [read_sites(model, tokenizer.encode(text).ids) for text in texts]
    return {
        (site, name): [
            pool(sites[site], range(len(sites[site])), positions) for sites in activations
        ]
        for site in SITES
        for name, positions in [("last", [-1]), ("all", slice(None))]
    }


def compute_actual_vectors(embed, directory, texts=TEXTS, **options):
    """Returns forevec's vectors. Mean pooling uses only `hidden`, which depends on all sites."""
    keys = [(site, "last") for site in SITES] + [("hidden", "all")]
    return {
        key: embed(directory, texts, *make_readout_options(*key).split(), **options) for key in keys
    }


def compute_min_cosine(vectors, references):
    return min(cosine(vectors[key], references[key]).min() for key in vectors)
