"""Writes small tokenizers with the pipelines of published ones."""

import json

from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tiny import CHAT_TEMPLATE, CORPUS

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def train_bpe(texts, *, is_byte_level, special_tokens=()):
    """Returns `vocab` and `merges`. Unless byte-level, they have SentencePiece's byte fallback."""
    tokenizer = Tokenizer(models.BPE())
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        options = {"special_tokens": [*special_tokens, *BYTE_TOKENS]}
    trainer = trainers.BpeTrainer(vocab_size=420, show_progress=False, **options)
    tokenizer.train_from_iterator([CORPUS, *texts], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def write_tokenizer_with_eos(directory, name, texts):
    """Writes Qwen's or Gemma's pipeline, with an EOS token appended as their embedders do."""
    from transformers import GemmaTokenizer, Qwen2Tokenizer

    if name == "qwen":
        tokenizer = Qwen2Tokenizer(**train_bpe(texts, is_byte_level=True))
    else:
        special_tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
        tokenizer = GemmaTokenizer(
            **train_bpe(texts, is_byte_level=False, special_tokens=special_tokens)
        )
    tokenizer.add_tokens(["\n\n"])
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {tokenizer.eos_token}",
        special_tokens=[(tokenizer.eos_token, tokenizer.eos_token_id)],
    )
    tokenizer.save_pretrained(directory)


def write_llama2_tokenizer(directory, texts):
    """Writes the legacy layout, in which a normalizer prepends the space."""
    special_tokens = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    bpe = train_bpe(texts, is_byte_level=False, special_tokens=special_tokens.values())
    tokenizer = Tokenizer(models.BPE(**bpe, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens([*special_tokens.values()])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(directory / "tokenizer.json"))
    config = special_tokens | {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    (directory / "tokenizer_config.json").write_text(json.dumps(config))


def write_llama3_tokenizer(directory, texts):
    """Writes a byte-level BPE behind a regex split, with `ignore_merges` and a chat template."""
    from transformers.convert_slow_tokenizer import TikTokenConverter

    bpe = train_bpe(texts, is_byte_level=True)
    bpe["vocab"]["unbelievable"] = len(bpe["vocab"])  # No merge produces it: needs `ignore_merges`.
    tokenizer = Tokenizer(models.BPE(**bpe, ignore_merges=True))
    special_tokens = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
    tokenizer.add_special_tokens([*special_tokens.values()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(directory / "tokenizer.json"))
    config = special_tokens | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": CHAT_TEMPLATE.replace("message.content", "message.content | trim"),
    }
    (directory / "tokenizer_config.json").write_text(json.dumps(config))
