"""Token ids, spans and chat templates against Transformers."""

import gzip
import itertools
import json
import random
import shutil

import pytest
from tokenizers import Tokenizer, models

from generated_tokenizers import (
    write_llama2_tokenizer,
    write_llama3_tokenizer,
    write_tokenizer_with_eos,
)
from public_data import DATA_ORIGINS, get_public_data_directory
from text_driver import run_text_driver
from tiny import CORPUS

TEXTS = [
    "The parcel never came.",
    "two  spaces,\ttabs\r\nand CRLF  ",
    "cafe\u0301 and café",
    "这句话的含义是什么？",
    "👩\u200d👩\u200d👧 emoji 🙂",
    " a leading space",
    '"a leading quote"',
    "\na leading newline\n",
    "a list:\n\n1. costs  12345 or ½",
    "{instruction} and {{ x }} and {% if %}",
    "\u3000\x1f odd spaces \u00a0",
    "\x00 control \x04 characters",
]
FRAGMENTS = [
    *TEXTS,
    " ",
    "\n",
    "'s",
    "ß",
    "٣",
    "İ",
    "हिन्दी",
    "▁",
    "unbelievable",
    ".",
    "7",
    "\u0301",
]
TEMPLATES = ["{text}", 'Text: "{text}"\nQuestion: {instruction}\nAnswer: "', "say: {text}, {text}"]
# Long enough to be tokenized only once, like the few-shot examples.
LONG_PREFIX = 'Text: "The café was  closed."\nQuestion: Why?\nAnswer: " holiday"\n\n' * 6
INSTRUCTION = "What went wrong?"
CHAT_MODELS = (
    ["gemma3", "llama3", "mistral_nemo", "qwen2_5", "qwen3"] if "public" in DATA_ORIGINS else []
)
# The Jinja features that those models' templates use.
CHAT_TEMPLATES = {
    "whitespace-control": (
        "{{ bos_token }}\n  {% for turn in messages %}\n    {{- '<' + turn['role'] + '>\\n' }}\n"
        "  {{ turn['content'] | trim }}\n  {%- endfor -%}\n"
        "{% if add_generation_prompt %}\n{{ eos_token }}\n{% endif %}\n"
    ),
    "filters-and-tests": (
        "{% set turns = messages | selectattr('role', 'equalto', 'user') | list %}"
        "{% for turn in messages | selectattr('calls', 'undefined') if turn.content is string %}"
        "{% if (turn == turns[-1]) != (loop.index0 % 2 == 0) %}{{ raise_exception('order') }}"
        "{% elif loop.last and tools is none and system is not defined %}[{{ turn.content }}]"
        "{% endif %}{% endfor %}{{ {'b': 1, 'a': [none]} | tojson }}"
    ),
    "namespace-and-methods": (
        "{% set state = namespace(index=-1) %}{% for turn in messages[::-1] %}"
        "{% if not turn.content.startswith('<result>') %}{% set state.index = loop.index %}"
        "{% endif %}{% endfor %}{{ state.index }}{{ '\\na|b'.split('|')[0].lstrip('\\n') }}"
        "{{ messages[0].content }}{% if enable_thinking is false %}<think></think>{% endif %}"
    ),
}


def generate_texts(count, max_fragment_count):
    generator = random.Random(1)
    return [
        "".join(generator.choices(FRAGMENTS, k=generator.randint(1, max_fragment_count)))
        for _ in range(count)
    ]


def render_prompt(template, text):
    return template.replace("{instruction}", INSTRUCTION).replace("{text}", text)


def load_tokenizer(directory):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(directory)


def unpack_tokenizer(name, directory):
    for path in (get_public_data_directory() / "tokenizers" / name).iterdir():
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        (directory / path.name.removesuffix(".gz")).write_bytes(content)


@pytest.fixture(
    scope="module",
    params=[
        ("smollm2", "hub"),
        ("gpt2", "hub"),
        ("qwen", "generated"),
        ("gemma", "generated"),
        *itertools.product(["llama2", "llama2-new", "mistral", "llama3"], DATA_ORIGINS),
    ],
    ids="-".join,
)
def tokenizer_case(request, tmp_path_factory, small_model):
    """A tokenizer directory, and the Transformers tokenizer loaded from it."""
    (name, origin), directory = request.param, tmp_path_factory.mktemp("tokenizer")
    if origin == "hub":
        from huggingface_hub import hf_hub_download

        gpt2 = "openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
        repository, commit = (gpt2 if name == "gpt2" else small_model).split("@")
        for file in ["config.json", "tokenizer.json", "tokenizer_config.json"]:
            shutil.copy(hf_hub_download(repository, file, revision=commit), directory)
    elif name in ("qwen", "gemma"):
        write_tokenizer_with_eos(directory, name, TEXTS[:4])
    else:
        if origin == "public":
            unpack_tokenizer("llama3" if name == "llama3" else "llama2", directory)
        elif name == "llama3":
            write_llama3_tokenizer(directory, TEXTS[:4])
        else:
            write_llama2_tokenizer(directory, TEXTS[:4])
        model_type = "mistral" if name == "mistral" else "llama"
        (directory / "config.json").write_text(json.dumps({"model_type": model_type}))
        config = directory / "tokenizer_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"legacy": name == "llama2"}))
    return directory, load_tokenizer(directory)


def encode_first_windows(executable_path, directory, requests):
    common_fields = {"directory": directory, "instruction": INSTRUCTION}
    return [
        response["windows"][0]
        for response in run_text_driver(
            executable_path, [common_fields | request for request in requests]
        )
    ]


def test_ids_match_tokenizing_rendered_prompt(executable_path, tokenizer_case):
    directory, reference = tokenizer_case
    eos = reference.eos_token
    templates = [*TEMPLATES, LONG_PREFIX + TEMPLATES[1], f"a{eos}b {{text}}{eos} c{eos}{{text}}"]
    cases = [
        {"template": template, "text": text}
        for template in templates
        for text in TEXTS + generate_texts(60, 5)
    ]
    for case, window in zip(
        cases, encode_first_windows(executable_path, directory, cases), strict=True
    ):
        assert window["ids"] == reference.encode(render_prompt(**case)), case


def test_special_token_strings_in_text_are_not_special(executable_path, tokenizer_case):
    directory, reference = tokenizer_case
    cases = [
        {"template": TEMPLATES[1], "text": f"a{token}b"} for token in reference.all_special_tokens
    ]
    for case, window in zip(
        cases, encode_first_windows(executable_path, directory, cases), strict=True
    ):
        assert window["ids"] == reference.encode(render_prompt(**case), split_special_tokens=True)


@pytest.mark.parametrize("examples", ["", LONG_PREFIX], ids=["short", "long"])
def test_spans_are_the_tokens_that_overlap_the_text(executable_path, tokenizer_case, examples):
    directory, reference = tokenizer_case
    prefix = examples + 'cafe\u0301 said: "'
    cases = [{"template": prefix + '{text}" and', "text": text} for text in TEXTS[:10]]
    for case, window in zip(
        cases, encode_first_windows(executable_path, directory, cases), strict=True
    ):
        offsets = reference(render_prompt(**case), return_offsets_mapping=True)["offset_mapping"]
        start, stop = len(prefix), len(prefix) + len(case["text"])
        overlapping_indices = [
            index for index, (begin, end) in enumerate(offsets) if begin < stop and end > start
        ]
        assert window["text_spans"] == [[overlapping_indices[0], overlapping_indices[-1] + 1]], case


def test_cut_tokens_matches_transformers_truncation(executable_path, tokenizer_case):
    directory, reference = tokenizer_case
    cases = [
        {
            "template": "Query:{text}",
            "text": text,
            "max_tokens": max_tokens,
            "overflow": "cut_tokens",
        }
        for text in generate_texts(40, 30)
        for max_tokens in (12, 50)
    ]
    for case, window in zip(
        cases, encode_first_windows(executable_path, directory, cases), strict=True
    ):
        prompt = "Query:" + case["text"]
        assert window["ids"] == reference.encode(
            prompt, truncation=True, max_length=case["max_tokens"]
        )


def test_cut_truncates_at_token_boundary(executable_path, tokenizer_case):
    directory, reference = tokenizer_case
    cases = [
        {"text": CORPUS, "max_tokens": max_tokens, "overflow": "cut"} for max_tokens in range(4, 40)
    ]
    for case, window in zip(
        cases, encode_first_windows(executable_path, directory, cases), strict=True
    ):
        assert window["ids"] == reference.encode(
            CORPUS, truncation=True, max_length=case["max_tokens"]
        )


def test_chat_ids_match_transformers(executable_path, tokenizer_case):
    directory, reference = tokenizer_case
    if reference.chat_template is None:
        assert "no chat template" in str(
            run_text_driver(executable_path, [{"directory": directory, "render": ""}])
        )
        return
    cases = [
        {"template": template, "text": text, "chat": True}
        for template in [*TEMPLATES[:2], LONG_PREFIX + TEMPLATES[1]]
        for text in TEXTS
    ]
    for case, window in zip(
        cases, encode_first_windows(executable_path, directory, cases), strict=True
    ):
        messages = [{"role": "user", "content": render_prompt(case["template"], case["text"])}]
        expected = reference.apply_chat_template(messages, add_generation_prompt=True)
        assert window["ids"] == expected["input_ids"], case


@pytest.mark.parametrize("name", [*CHAT_TEMPLATES, *CHAT_MODELS])
def test_rendered_chat_template_matches_transformers(executable_path, tmp_path, name):
    from transformers import PreTrainedTokenizerFast

    if name in CHAT_TEMPLATES:
        config = {"chat_template": CHAT_TEMPLATES[name], "bos_token": "<s>", "eos_token": "</s>"}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    else:
        unpack_tokenizer(name, tmp_path)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    reference = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()),
        **{key: config[key] for key in ("chat_template", "bos_token", "eos_token")},
    )
    responses = run_text_driver(
        executable_path, [{"directory": tmp_path, "render": text} for text in TEXTS]
    )
    for text, response in zip(TEXTS, responses, strict=True):
        expected = reference.apply_chat_template(
            [{"role": "user", "content": text}],
            add_generation_prompt=True,
            enable_thinking=False,
            tokenize=False,
        )
        assert response == {"rendered": expected}
