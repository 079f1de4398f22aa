"""Writes tiny random models in the Transformers format, without importing Transformers."""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCAB_SIZE = 384
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
CORPUS = (
    'This sentence : "The parcel never came." means in one word:" Text: "the food was cold, and the'
    ' service was slow." Question: What went wrong? Answer: a query, a passage, some text to search'
)


def write_tokenizer(directory, template="<s> $A"):
    """Writes a byte-level BPE with <pad>, <s> and </s> as ids 0-2, post-processed by `template`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=["<pad>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": "<pad>",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    (directory / "tokenizer_config.json").write_text(json.dumps(config))


def write_tiny_model(directory, seed=0, layers=3, context=2048):
    hidden_size, intermediate_size, head_count, kv_head_count = 64, 96, 4, 2
    random = np.random.default_rng(seed)
    linear_shapes = {
        "self_attn.q_proj": (hidden_size, hidden_size),
        "self_attn.k_proj": (hidden_size // head_count * kv_head_count, hidden_size),
        "self_attn.v_proj": (hidden_size // head_count * kv_head_count, hidden_size),
        "self_attn.o_proj": (hidden_size, hidden_size),
        "mlp.gate_proj": (intermediate_size, hidden_size),
        "mlp.up_proj": (intermediate_size, hidden_size),
        "mlp.down_proj": (hidden_size, intermediate_size),
    }
    modules = {
        "embed_tokens": random.normal(size=(VOCAB_SIZE, hidden_size)),
        "norm": random.uniform(0.5, 1.5, hidden_size),
    }
    for layer in range(layers):
        for name, shape in linear_shapes.items():
            modules[f"layers.{layer}.{name}"] = random.normal(0, shape[1] ** -0.5, shape)
        for name in ["input_layernorm", "post_attention_layernorm"]:
            modules[f"layers.{layer}.{name}"] = random.uniform(0.5, 1.5, hidden_size)
    tensors = {f"model.{name}.weight": value.astype("float32") for name, value in modules.items()}
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": VOCAB_SIZE,
        "num_hidden_layers": layers,
        "hidden_size": hidden_size,
        "intermediate_size": intermediate_size,
        "num_attention_heads": head_count,
        "num_key_value_heads": kv_head_count,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
    }
    directory.mkdir(exist_ok=True)
    save_file(tensors, directory / "model.safetensors", metadata={"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config))
    write_tokenizer(directory)
    return directory


def write_embedder(directory, model, recipe, tensors):
    """Writes a saved embedder for `model`. `recipe` must define `read_out`."""
    templates = {"plain": ["{text}"], "instructed": ["{text}\n{instruction}"]}
    defaults = {"format": 1, "model": str(model), "documents": templates, "max_tokens": 128}
    directory.mkdir(exist_ok=True)
    (directory / "forevec.json").write_text(json.dumps(defaults | recipe))
    if tensors:
        tensors = {name: value.astype("float32") for name, value in tensors.items()}
        save_file(tensors, directory / "forevec.safetensors")
    return directory


def copy_with_nan(model, directory, character):
    """Copies `model` so that it outputs NaN for any text that contains `character`."""
    shutil.copytree(model, directory)
    tensors = load_file(directory / "model.safetensors")
    token_id = Tokenizer.from_file(str(directory / "tokenizer.json")).token_to_id(character)
    tensors["model.embed_tokens.weight"][token_id] = np.nan
    save_file(tensors, directory / "model.safetensors")
    return directory
