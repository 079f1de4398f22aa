"""The output of `forevec train`, loaded with PEFT and Transformers."""

import copy
import json

import numpy as np
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from families import (
    FAMILIES,
    TEXTS,
    build_model,
    compute_expected_vectors,
    randomize_weights,
    save_model,
)
from reference import apply_sketch, cosine

# A missing adapter tensor is only a warning.
pytestmark = pytest.mark.filterwarnings("error::UserWarning:peft")

ROWS = [{"instruction": "", "input": f"text {n}", "output": " never came"} for n in range(20)]
OPTIONS = "--template plain --steps 3 --batch-size 4 --warm-up 0 --precision f32 --json"


def compute_answer_losses(model, directory):
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    for row in ROWS:
        prompt = tokenizer.encode(row["input"]).ids
        output = [*tokenizer.encode(row["output"], add_special_tokens=False).ids, 2]
        labels = torch.tensor([[-100] * len(prompt) + output])
        with torch.no_grad():
            yield model(torch.tensor([prompt + output]), labels=labels).loss.item()


def make_config(family):
    if family != "multimodal":
        return FAMILIES[family].config()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 16}
    return {
        "model_type": "gemma3",
        "text_config": FAMILIES["gemma3"].config(),
        "vision_config": vision | {"num_attention_heads": 2, "patch_size": 8},
        "mm_tokens_per_image": 1,
    }


@pytest.mark.parametrize(
    ("family", "tuning", "modules"),
    [
        ("llama-biases", "lora", "all"),
        ("llama-biases", "full", "all"),
        ("gemma3", "full", "all"),
        ("multimodal", "lora", "all"),
        ("phi3", "lora", "all"),
        ("phi3", "full", "values"),
        ("gpt2", "lora", "values"),
        ("gpt2", "full", "values"),
        ("gpt2", "full", "all"),
    ],
)
def test_saved_model_reproduces_validation_loss(forevec, embed, tmp_path, family, tuning, modules):
    base, output, rows = tmp_path / "base", tmp_path / "out", tmp_path / "rows.json"
    model = randomize_weights(build_model(make_config(family), base))
    save_model(model, base)
    if family == "gpt2":  # The published checkpoint has no prefix.
        tensors = load_file(base / "model.safetensors")
        unprefixed_tensors = {
            name.removeprefix("transformer."): value for name, value in tensors.items()
        }
        save_file(unprefixed_tensors, base / "model.safetensors", {"format": "pt"})
    rows.write_text(json.dumps(ROWS))
    options = [*OPTIONS.split(), "--tuning", tuning, "--modules", modules, "--learning-rate", 0.01]
    summary = json.loads(
        forevec("train", "answer", rows, "-m", base, "-o", output, *options).stdout
    )

    before = list(compute_answer_losses(model, base))
    held_out = min(range(20), key=lambda n: abs(before[n] - summary["first_validation_loss"]))
    if tuning == "lora":
        trained_model = PeftModel.from_pretrained(model, output).get_base_model()
    else:
        trained_model = AutoModelForCausalLM.from_pretrained(output, attn_implementation="eager")
    after = list(compute_answer_losses(trained_model, base))
    assert after[held_out] == pytest.approx(summary["validation_loss"], abs=1e-4)
    assert abs(after[held_out] - before[held_out]) > 0.01

    vectors = embed(output, TEXTS, "--layers", "all")
    assert (
        cosine(
            vectors, compute_expected_vectors(trained_model.get_decoder(), base)["hidden", "last"]
        ).min()
        > 0.99999
    )


def test_instemb_vector_is_daap_plus_answer_distribution(forevec, embed, tmp_path):
    base, output, rows = tmp_path / "base", tmp_path / "out", tmp_path / "rows.json"
    model = randomize_weights(build_model(make_config("llama2"), base))
    save_model(model, base)
    rows.write_text(json.dumps([row | {"instruction": "Who?"} for row in ROWS]))
    forevec("train", "instemb", rows, "-m", base, "-o", output, "--steps=3", "--warm-up=0")

    trained_model = PeftModel.from_pretrained(model, output).get_base_model()
    tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))
    prompt = torch.tensor(tokenizer.encode('Text: "cold soup"\nQ: Why?\nA: "').ids)
    look_ahead = load_file(output / "forevec.safetensors")["look_ahead"]
    with torch.no_grad():
        inputs = torch.cat([trained_model.get_input_embeddings()(prompt), look_ahead])
        result = trained_model(inputs_embeds=inputs[None], output_hidden_states=True)
    anchor, states = len(prompt) - 1, result.hidden_states[-1][0].numpy()
    daap = states[anchor] + states[anchor + 1 :].mean(0)
    distribution = apply_sketch(result.logits[0, anchor].softmax(0).sqrt().numpy(), len(daap))
    expected = sum(part / np.linalg.norm(part) for part in (daap, distribution))
    assert cosine(embed(output, ["cold soup"], "-i", "Why?").ravel(), expected) > 0.99999
    daap_vector = embed(output, ["cold soup"], "-i", "Why?", "--positions=daap").ravel()
    assert cosine(daap_vector, daap) > 0.99999
    np.testing.assert_array_equal(
        embed(output, TEXTS), embed(output, TEXTS, "--method=aligned-wva")
    )


@pytest.mark.parametrize("family", ["llama-biases", "multimodal", "gpt2"])
def test_channel_rescaling_reduces_outliers_to_median(forevec, embed, tmp_path, family):
    base, rows = tmp_path / "base", tmp_path / "rows.json"
    model = randomize_weights(build_model(make_config(family), base))
    save_model(model, base)
    texts = [f"text {n}" for n in range(1280)]
    rows.write_text(json.dumps([{"instruction": "Why?", "input": x, "output": "a"} for x in texts]))
    tokenizer = Tokenizer.from_file(str(base / "tokenizer.json"))

    def train(name, *options, start=base):
        options += ("--template", "{instruction} {text}", "--steps", 1, "--precision", "f32")
        options += ("--answer-weight", 0)
        forevec("train", "instemb", rows, "-m", start, "-o", tmp_path / name, *options)
        return PeftModel.from_pretrained(copy.deepcopy(model), tmp_path / name).get_base_model()

    def compute_anchor_states(trained_model):
        prompts = [torch.tensor([tokenizer.encode(f"Why? {x}").ids]) for x in texts[::13]]
        with torch.no_grad():
            return torch.stack([trained_model.get_decoder()(x)[0][0, -1] for x in prompts]).numpy()

    rescaled_model = train("on")
    before, after = (
        compute_anchor_states(train("off", "--level-channels", "off")),
        compute_anchor_states(rescaled_model),
    )
    factors = after.std(0) / before.std(0)
    np.testing.assert_allclose(after, before * factors, atol=1e-4)
    assert factors.max() == pytest.approx(1, abs=1e-4)
    # The validation inputs are a different sample, so the standard deviations only correlate.
    expected_factors = np.minimum(np.median(before.std(0)) / before.std(0), 1)
    assert np.corrcoef(factors, expected_factors)[0, 1] > 0.8

    vectors = embed(tmp_path / "on", TEXTS, "--method=last", "--template=plain", "--layers=all")
    assert (
        cosine(
            vectors, compute_expected_vectors(rescaled_model.get_decoder(), base)["hidden", "last"]
        ).min()
        > 0.99999
    )

    for held_out in [64, 0]:  # The scales are recomputed (64) or reused (0).
        options = ["--learning-rate", 0, "--validation", held_out, "--overwrite"]
        continued_model = train("further", *options, start=tmp_path / "on")
        np.testing.assert_allclose(compute_anchor_states(continued_model), after, atol=1e-5)

    def inspect(name):
        options = ["-i", "Why?", "--gold", "a", "--precision", "f32", "--json"]
        report = json.loads(
            forevec("inspect", "--text=text", "-m", tmp_path / name, *options).stdout
        )
        return report["embedders"][0]["texts"][0]["prompts"][0]

    rescaled_prompt, plain_prompt = inspect("on"), inspect("off")
    for rescaled_position, plain_position in zip(
        rescaled_prompt["positions"], plain_prompt["positions"], strict=True
    ):
        assert rescaled_position["words"] == [
            pytest.approx(word, abs=1e-3) for word in plain_position["words"]
        ]
    prompt = tokenizer.encode("Why? text").ids
    gold = tokenizer.encode("a", add_special_tokens=False).ids
    with torch.no_grad():
        anchor = rescaled_model.get_decoder()(torch.tensor([prompt]))[0][0, -1].numpy()
        teacher_state = model.get_decoder()(torch.tensor([prompt + gold]))[0][0, -1].numpy()
    assert rescaled_prompt["cosines"][0][-1] == pytest.approx(
        cosine(anchor, teacher_state * factors), abs=2e-3
    )


def test_channel_rescaling_skipped_for_identical_truncated_prompts(forevec, tiny_model, tmp_path):
    rows = [
        {"instruction": "Why?", "input": "a b " * 200 + str(n), "output": "a"} for n in range(700)
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    options = [
        "--steps",
        1,
        "--row-tokens",
        100,
        "--level-channels",
        "on",
        "-m",
        tiny_model,
        "-o",
        "out",
    ]
    assert "35 inputs" in forevec("train", "instemb", "rows.json", *options, cwd=tmp_path).stderr
    assert "modules_to_save" not in (tmp_path / "out" / "adapter_config.json").read_text()
