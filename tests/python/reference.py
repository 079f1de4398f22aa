"""Reference outputs, captured from Transformers with forward hooks."""

from contextlib import ExitStack

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer


def load_model(model):
    """Loads the f32 eager-attention model and tokenizer of a directory or `name@revision`."""
    name, _, revision = str(model).partition("@")
    options = {"revision": revision or None}
    return (
        AutoModel.from_pretrained(name, dtype="float32", attn_implementation="eager", **options),
        AutoTokenizer.from_pretrained(name, **options),
    )


def get_attention_projections(model):
    """Returns, per layer, the module whose output ends with the values, their width, and o_proj."""
    if hasattr(model, "h"):
        return [(block.attn.c_attn, block.attn.embed_dim, block.attn.c_proj) for block in model.h]
    return [
        (
            attention.v_proj if hasattr(attention, "v_proj") else attention.qkv_proj,
            model.config.num_key_value_heads * attention.head_dim,
            attention.o_proj,
        )
        for attention in (layer.self_attn for layer in model.layers)
    ]


def read_sites(model, ids):
    """Runs a decoder on `ids`. Returns a (layers, positions, width) array for each site."""
    model = model.base_model.eval()
    sites = {"value": [], "attention": [], "aligned": []}

    def read_value(width):
        return lambda module, inputs, output: sites["value"].append(output[..., -width:])

    def read_output(module, inputs, output):
        sites["attention"].append(inputs[0])
        sites["aligned"].append(output)

    with ExitStack() as hooks, torch.no_grad():
        for value, width, output in get_attention_projections(model):
            hooks.enter_context(value.register_forward_hook(read_value(width)))
            hooks.enter_context(output.register_forward_hook(read_output))
        result = model(torch.tensor([ids]), output_hidden_states=True, use_cache=False)
    sites["hidden"] = result.hidden_states[1:]
    return {site: torch.cat(list(rows)).double().numpy() for site, rows in sites.items()}


def pool(states, layers, positions):
    """Returns the mean of `states` over `layers` and `positions` (a list or slice)."""
    return states[list(layers)][:, positions].mean(axis=(0, 1))


def cosine(a, b):
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    assert a.shape == b.shape
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def apply_sketch(values, width):
    """Applies the random projection defined in docs/methods.md."""
    token_count = values.shape[-1]
    bits = np.arange(1, 4 * token_count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    matrix = np.zeros((token_count, width))
    for index, value in enumerate(bits.tolist()):
        token, quarter = divmod(index, 4)
        begin, end = quarter * width // 4, (quarter + 1) * width // 4
        matrix[token, begin + (value >> 1) % (end - begin)] += -0.5 if value % 2 else 0.5
    return values @ matrix
