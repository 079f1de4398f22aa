"""Writes a random model with a published model's shape, to measure time and memory offline.

One block of random numbers is repeated, so its vectors are meaningless.
"""

import argparse
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers


@dataclass(frozen=True)
class ModelConfig:
    model_type: str
    vocab_size: int
    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int = 8192
    rope_theta: float = 1e6
    tie_word_embeddings: bool = True

    @property
    def is_encoder(self) -> bool:
        return self.model_type == "bert"

    def get_tensor_shapes(self) -> dict[str, list[int]]:
        hidden_size, intermediate_size = self.hidden_size, self.intermediate_size
        query_width = self.num_attention_heads * self.head_dim
        value_width = self.num_key_value_heads * self.head_dim
        layer = {
            "input_layernorm": [hidden_size],
            "self_attn.q_proj": [query_width, hidden_size],
            "self_attn.k_proj": [value_width, hidden_size],
            "self_attn.v_proj": [value_width, hidden_size],
            "self_attn.o_proj": [hidden_size, query_width],
            "post_attention_layernorm": [hidden_size],
            "mlp.gate_proj": [intermediate_size, hidden_size],
            "mlp.up_proj": [intermediate_size, hidden_size],
            "mlp.down_proj": [hidden_size, intermediate_size],
        }
        if self.model_type == "qwen3":
            layer |= {"self_attn.q_norm": [self.head_dim], "self_attn.k_norm": [self.head_dim]}
        return {"embed_tokens": [self.vocab_size, hidden_size], "norm": [hidden_size]} | {
            f"layers.{index}.{name}": shape
            for index in range(self.num_hidden_layers)
            for name, shape in layer.items()
        }


CONFIGS = {
    "MiniLM": ModelConfig("bert", 32000, 6, 384, 1536, 12, 12, 32),
    "SmolLM2-360M": ModelConfig("llama", 49152, 32, 960, 2560, 15, 5, 64),
    "Qwen3-0.6B": ModelConfig("qwen3", 151936, 28, 1024, 3072, 16, 8, 128),
    "Qwen3-8B": ModelConfig("qwen3", 151936, 36, 4096, 12288, 32, 8, 128),
}
EOS_TOKEN = "<|endoftext|>"


def make_bf16_block(mean: float, deviation: float) -> bytes:
    # A prime length, so that the rows of a matrix differ.
    values = np.random.default_rng(0).normal(mean, deviation, 1_000_003).astype("<f4")
    return values.view("<u2")[1::2].tobytes()


def write_weights(path: Path, config: ModelConfig) -> None:
    shapes = config.get_tensor_shapes()
    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    norms, weights = (make_bf16_block(mean, config.hidden_size**-0.5) for mean in (1, 0))
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for index, shape in enumerate(shapes.values()):
            block = norms if len(shape) == 1 else weights
            start = 2 * 7919 * index % len(block)  # Rotated so that tensors differ.
            block = block[start:] + block[:start]
            for byte_count in range(2 * math.prod(shape), 0, -len(block)):
                file.write(block[:byte_count])


def train_tokenizer(texts: Iterable[str] = ()) -> Tokenizer:
    """Byte-level BPE. Without texts, each byte is a token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=32000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[EOS_TOKEN],
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def write_model(directory: Path, config: ModelConfig, tokenizer: Tokenizer) -> None:
    directory.mkdir(parents=True)
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": EOS_TOKEN})
    )
    if config.is_encoder:
        from transformers import AutoConfig, AutoModel

        AutoModel.from_config(AutoConfig.for_model(**asdict(config))).save_pretrained(directory)
    else:
        (directory / "config.json").write_text(json.dumps(asdict(config)))
        write_weights(directory / "model.safetensors", config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=CONFIGS)
    parser.add_argument("directory", type=Path, help="a directory to create")
    arguments = parser.parse_args()
    write_model(arguments.directory, CONFIGS[arguments.shape], train_tokenizer())


if __name__ == "__main__":
    main()
