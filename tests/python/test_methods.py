"""Every method and template against Transformers. The templates are duplicated here on purpose."""

import json
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import reference
from tiny import write_tiny_model

INSTRUCTION = "What went wrong?"
TEXTS = ["My parcel never came.", "the soup was cold"]
EDGE_CASE_TEXTS = [
    "two  spaces\tand a tab",
    "a line\r\nand another",
    "cafe\u0301 包裹没到 🙂",
    " a space first",
    '"a quote first',
    "\na newline first",
]
META_EOL = [
    "Name the topic of this text",
    "Name the section of a library where this text belongs",
    "Name the feeling that this text expresses",
    "Say how favourable this text is towards its subject",
    "Restate the meaning of this text",
    "Say what every paraphrase of this text would be about",
    "Name the main person or thing in this text",
    "Name the main action or relation in this text",
]
EXAMPLE = (
    'Text: "The hotel in Rome was dirty, but the view was great."\n'
    'Represent the text by its view\nIn one word: "Great"\n\n'
)
ALIGNED_LAYERS_OF_135M = [21, 22, 23, 25, 27, 29]
METHODS = {
    "va": ("value", "all", "plain"),
    "wva": ("attention", "last", "one-word-va"),
    "aligned-wva": ("aligned", "last", "gist"),
    "aligned-wva-paper": ("aligned", "last", "one-word-va"),
    "mean": ("hidden", "all", "plain"),
    "last": ("hidden", "last", "one-word"),
    "echo": ("hidden", "text", "echo"),
    "meta-eol": ("hidden", "last", "meta-eol"),
}


def render_prompts(template, text, instruction):
    instruction_line = f"Keep in mind: {instruction}\n" if instruction else ""
    match template, bool(instruction):
        case "gist", False:
            return [f'Text: "{text}"\nIn one word: "', f'Text: "{text}"\nKeywords:']
        case "gist", True:
            return [f'{EXAMPLE}Text: "{text}"\n{instruction}\nIn one word: "']
        case "plain", False:
            return [text]
        case "plain", True:
            return [f"{instruction}\n{text}"]
        case "one-word", False:
            return [f'This sentence : "{text}" means in one word:"']
        case "one-word-va", False:
            return [f'This sentence: "{text}" means in one word:"']
        case "one-word" | "one-word-va", True:
            return [f'Text: "{text}"\nQuestion: {instruction}\nAnswer in one word: "']
        case "one-word-zh", False:
            return [f"这句话：“{text}”的含义是：“"]
        case "one-word-zh", True:
            return [f"文本：“{text}”\n问题：{instruction}\n用一个词回答：“"]
        case "future", False:
            return [f'Forecasting the subsequent tokens: "{text}" means in one word: "']
        case "future", True:
            return [f"Forecasting the subsequent tokens {text} {instruction} in one word:"]
        case "chat", _:
            return [f"{text}\n\n{instruction}" if instruction else text]
        case "echo", _:
            return [f"Text: {text}\n{instruction_line}Rewrite the text.\nRewritten text: {text}"]
        case "meta-eol", _:
            return [
                f'Text: "{text}"\n{instruction_line}{request} in one word: "'
                for request in META_EOL
            ]
    raise ValueError(template)


class Reference:
    def __init__(self, name):
        self.name = name
        model, self.tokenizer = reference.load_model(name)
        self.depth = model.config.num_hidden_layers
        self.sites = cache(lambda ids: reference.read_sites(model, list(ids)))

    def encode(self, prompt, template):
        if template == "chat":
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        encoding = self.tokenizer(
            prompt, add_special_tokens=template != "chat", return_offsets_mapping=True
        )
        return tuple(encoding["input_ids"]), encoding["offset_mapping"]

    def vector(self, text, instruction, site, positions, template, layers=None):
        """Returns the unnormalized vector and its token count."""
        count = 1 if site == "hidden" else self.depth // 3
        layers = layers or range(self.depth - count, self.depth)
        vectors, tokens = [], 0
        for prompt in render_prompts(template, text, instruction):
            ids, offsets = self.encode(prompt, template)
            rows = {
                "all": slice(None),
                "last": [-1],
                "text": [
                    index for index, (_, end) in enumerate(offsets) if end > prompt.rfind(text)
                ],
            }[positions]
            vectors.append(reference.pool(self.sites(ids)[site], layers, rows))
            tokens += len(ids)
        return np.mean(vectors, axis=0), tokens

    def check(self, forevec, texts, options, *recipe):
        """Compares `forevec embed` with the recipe, without an instruction and with one."""
        options = [*options, *(f"--text={text}" for text in texts), "-i", "", "-i", INSTRUCTION]
        output = forevec("embed", "-m", self.name, "--precision", "f32", *options).stdout
        cases = [(text, instruction) for text in texts for instruction in ["", INSTRUCTION]]
        for row, case in zip(map(json.loads, output.splitlines()), cases, strict=True):
            vector, tokens = self.vector(*case, *recipe)
            assert row["tokens"] == tokens, case
            assert reference.cosine(row["embedding"], vector) >= 0.99999, case
            assert np.linalg.norm(row["embedding"]) == pytest.approx(1, abs=1e-5)


@pytest.fixture(scope="module")
def real_reference(small_model):
    return Reference(small_model)


@pytest.fixture(scope="module")
def tiny_reference(tiny_model):
    return Reference(tiny_model)


@pytest.mark.parametrize("method", METHODS)
def test_methods_match_reference_on_pretrained_model(forevec, real_reference, method):
    texts = TEXTS[:1] if method == "meta-eol" else TEXTS
    layers = ALIGNED_LAYERS_OF_135M if method == "aligned-wva" else None
    real_reference.check(forevec, texts, ["--method", method], *METHODS[method], layers)


def test_paper_recipe_matches_reference_on_pretrained_model(forevec, real_reference):
    options = ["--template", "one-word", "--layers", "20-29"]
    real_reference.check(forevec, TEXTS[:1], options, "aligned", "last", "one-word", range(20, 30))


def test_chat_template_matches_reference_on_pretrained_model(forevec, real_reference):
    recipe = ("aligned", "last", "chat", ALIGNED_LAYERS_OF_135M)
    real_reference.check(forevec, TEXTS[:1], ["--template", "chat"], *recipe)


@pytest.mark.parametrize("method", METHODS)
def test_methods_match_reference_on_edge_case_texts(forevec, tiny_reference, method):
    tiny_reference.check(forevec, EDGE_CASE_TEXTS, ["--method", method], *METHODS[method])


@pytest.mark.parametrize("template", ["one-word", "one-word-zh", "future", "chat"])
def test_other_templates_match_reference(forevec, tiny_reference, template):
    tiny_reference.check(
        forevec, EDGE_CASE_TEXTS, ["--template", template], "aligned", "last", template
    )


@pytest.mark.parametrize("site", ["value", "attention", "aligned", "hidden"])
@pytest.mark.parametrize(("positions", "layers"), [("all", [0, 2]), ("last", [0, 1])])
def test_site_position_and_layer_overrides_match_reference(
    forevec, tiny_reference, site, positions, layers
):
    options = ["--site", site, "--positions", positions, "--layers", ",".join(map(str, layers))]
    tiny_reference.check(forevec, TEXTS, options, site, positions, "gist", layers)


@pytest.mark.parametrize("method", ["va", "wva", "aligned-wva", "last"])
def test_int8_is_close_to_f32(embed, small_model, method):
    texts = [*TEXTS, "Shares rose 4% after the merger.", "A man is playing a flute in the park."]
    f32_vectors, int8_vectors = (
        embed(small_model, texts, "--method", method, precision=precision)
        for precision in ["f32", "int8"]
    )
    cosines = reference.cosine(f32_vectors, int8_vectors)
    assert cosines.mean() >= 0.999
    assert cosines.min() >= 0.995


def test_info_recipe_loads_as_saved_embedder(forevec, embed, tiny_model, tmp_path):
    options = ["--method", "wva", "--template", "chat", "--layers", "0,1", "--dimensions", "20"]
    info = json.loads(forevec("info", "-m", tiny_model, *options, "--json").stdout)
    (tmp_path / "forevec.json").write_text(json.dumps(info["recipe"]))

    saved_info = json.loads(forevec("info", "-m", tmp_path, "--json").stdout)
    assert saved_info["fingerprint"] == info["fingerprint"]
    assert np.array_equal(embed(tmp_path, TEXTS), embed(tiny_model, TEXTS, *options))


def test_tokenizer_larger_than_embedding_table_is_rejected(forevec, tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    tokenizer = reference.AutoTokenizer.from_pretrained(directory)
    tokenizer.add_tokens([f"<extra{number}>" for number in range(100)], special_tokens=True)
    tokenizer.save_pretrained(directory)
    command = ["embed", "-m", directory, "--text", "<extra99>"]
    forevec(*command)
    assert "do not match" in forevec(*command, "--template", "{text}<extra99>", status=2).stderr

    tokenizer.add_tokens(["ordinary"])
    tokenizer.save_pretrained(directory)
    assert "embeddings for only 384" in forevec("info", "-m", directory, status=2).stderr


def test_memory_scales_with_text_length_not_context_length(executable_path, environment, tmp_path):
    # A child inherits its parent's peak RSS, so a small intermediate process starts forevec.
    measure_script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def measure_peak_memory(context, tokens):
        model = write_tiny_model(tmp_path / str(context), context=context)
        options = ["--method", "mean", "--max-tokens", str(context), "-o", tmp_path / "out.npy"]
        command = [executable_path, "embed", "-m", model, "--text", "7" * (tokens - 1), *options]
        return int(
            subprocess.check_output(
                [sys.executable, "-c", measure_script, *command], env=environment
            )
        )

    for context in [8192, 1 << 20]:
        measure_peak_memory(context, 2)  # Warms the packed weight cache.
    baseline_memory = measure_peak_memory(8192, 2)
    assert measure_peak_memory(1 << 20, 2) < 1.1 * baseline_memory
    assert (
        measure_peak_memory(8192, 8192) - baseline_memory
        < 4 * (measure_peak_memory(8192, 2048) - baseline_memory) + 0.2 * baseline_memory
    )
