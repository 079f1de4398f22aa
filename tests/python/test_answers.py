"""The answer distribution against Transformers, the default method, and `--answers`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModel

from families import FAMILIES, LONG_TEXT, SHORT_TEXT, build_model, randomize_weights, save_model
from forevec import Embedder
from reference import apply_sketch, cosine
from tiny import write_tiny_model

INSTRUCTION = "Why?"
METHOD_OPTIONS = ["--method", "answer-distribution"]
TEXTS = [SHORT_TEXT, "the soup was cold", "cafe\u0301 包裹没到 🙂"]
CAUSAL_FAMILIES = [name for name in FAMILIES if "bidirectional" not in name]


def get_info(forevec, model, *options):
    return json.loads(forevec("info", "-m", model, *options, "--json").stdout)


def embed_rows(forevec, model, texts, *options):
    texts = [argument for text in texts for argument in ["--text", text]]
    output = forevec("embed", "-m", model, *texts, *options).stdout
    return [json.loads(line) for line in output.splitlines()]


@torch.no_grad()
def compute_root_distributions(forevec, model, directory, texts):
    [template] = get_info(forevec, directory, *METHOD_OPTIONS)["recipe"]["documents"]["instructed"]
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    prompts = [
        tokenizer.encode(template.format(text=text, instruction=INSTRUCTION)) for text in texts
    ]
    logits = [
        model(torch.tensor([prompt.ids]), use_cache=False).logits[0, -1] for prompt in prompts
    ]
    return torch.stack(logits).double().softmax(-1).sqrt().numpy()


@pytest.mark.parametrize("family", CAUSAL_FAMILIES)
def test_distribution_matches_transformers_in_every_family(forevec, embed, tmp_path, family):
    changes = {"final_logit_softcapping": 3.0} if family == "gemma2" else {}
    model = randomize_weights(build_model(FAMILIES[family].config(**changes), tmp_path))
    save_model(model, tmp_path)
    roots = compute_root_distributions(forevec, model, tmp_path, TEXTS)
    expected = apply_sketch(roots, model.config.hidden_size)
    assert cosine(expected[0], expected[1]) < 0.9999

    options = [*METHOD_OPTIONS, "-i", INSTRUCTION]
    assert cosine(embed(tmp_path, TEXTS, *options), expected).min() >= 0.99999
    assert cosine(embed(tmp_path, TEXTS, *options, precision="int8"), expected).min() >= 0.99
    if family in ("gemma2", "gpt2", "qwen3"):  # Each run loads PyTorch.
        vectors = embed(tmp_path, TEXTS, *options, "--device", "torch-cpu")
        assert cosine(vectors, expected).min() >= 0.99999


def test_distribution_dot_products_estimate_bhattacharyya_coefficients(forevec, embed, tmp_path):
    """The vocabulary spans two packed blocks, and the texts fill more than one block of logits."""
    sizes = {"vocab_size": 9000, "hidden_size": 384, "max_position_embeddings": 512}
    model = randomize_weights(
        build_model(FAMILIES["llama2"].config(num_hidden_layers=1, **sizes), tmp_path)
    )
    model.lm_head.weight.data *= 8
    # Sharper attention, so that the distributions depend on the texts.
    model.model.layers[0].self_attn.q_proj.weight.data *= 3
    save_model(model, tmp_path)
    texts = [f"{index * 7919} {LONG_TEXT[index:]}"[: 6 + index % 20] for index in range(70)]
    roots = compute_root_distributions(forevec, model, tmp_path, texts)
    vectors = embed(tmp_path, texts, *METHOD_OPTIONS, "-i", INSTRUCTION)
    assert cosine(vectors, apply_sketch(roots, 384)).min() >= 0.99999
    assert (roots @ roots.T).std() > 0.05
    assert np.abs(vectors @ vectors.T - roots @ roots.T).mean() < 0.02


@pytest.mark.parametrize("method", ["auto", "answer-distribution"])
def test_int8_bytes_do_not_depend_on_batch_threads_or_cache(embed, tiny_model, tmp_path, method):
    options = ["--method", method, "-i", INSTRUCTION]
    other_texts = [str(index * 7919) for index in range(70)]
    batched_vectors = embed(
        tiny_model,
        [*other_texts, SHORT_TEXT],
        *options,
        "-i",
        "Who?",
        "--threads=2",
        precision="int8",
    )
    for _ in ["empty cache", "filled cache"]:
        cache = {"FOREVEC_CACHE": str(tmp_path)}
        single_vectors = embed(
            tiny_model, [SHORT_TEXT], *options, "--threads=1", precision="int8", env=cache
        )
        np.testing.assert_array_equal(single_vectors[0], batched_vectors[-1, 0])


def test_default_is_aligned_wva_without_an_instruction_only(embed, tiny_model):
    options = ["-i", "", "-i", INSTRUCTION]
    default_vectors = embed(tiny_model, TEXTS, *options, precision="int8")
    aligned_wva_vectors = embed(
        tiny_model, TEXTS, *options, "--method=aligned-wva", precision="int8"
    )
    np.testing.assert_array_equal(default_vectors[:, 0], aligned_wva_vectors[:, 0])
    assert cosine(default_vectors[:, 1], aligned_wva_vectors[:, 1]).max() < 0.9


def test_default_under_an_instruction_sums_distribution_and_hidden_state(embed, tiny_model):
    options = [*METHOD_OPTIONS, "-i", INSTRUCTION]
    hidden = embed(tiny_model, TEXTS, *options, "--site=hidden", "--layers=1")
    expected = embed(tiny_model, TEXTS, *options) + hidden
    assert cosine(embed(tiny_model, TEXTS, "-i", INSTRUCTION), expected).min() >= 0.99999


def test_default_recipe_round_trips_through_saved_embedder(forevec, embed, tiny_model, tmp_path):
    info = get_info(forevec, tiny_model)
    (tmp_path / "forevec.json").write_text(json.dumps(info["recipe"]))
    assert get_info(forevec, tmp_path)["fingerprint"] == info["fingerprint"]
    options = ["-i", "", "-i", INSTRUCTION]
    np.testing.assert_array_equal(
        embed(tmp_path, TEXTS, *options), embed(tiny_model, TEXTS, *options)
    )


def test_few_shot_example_is_excluded_from_token_count_and_limit(forevec, tiny_model):
    options = ["-i", INSTRUCTION, "--overflow=error", "--precision=int8"]
    [row] = embed_rows(forevec, tiny_model, [SHORT_TEXT], *options)
    assert row["tokens"] < 40
    assert embed_rows(
        forevec, tiny_model, [SHORT_TEXT], *options, f"--max-tokens={row['tokens']}"
    ) == [row]
    limit_option = f"--max-tokens={row['tokens'] - 1}"
    forevec("embed", "-m", tiny_model, "--text", SHORT_TEXT, *options, limit_option, status=2)


def test_model_without_a_head_falls_back_by_default_and_rejects_the_method(forevec, tmp_path):
    save_model(
        randomize_weights(build_model(FAMILIES["llama2"].config(), tmp_path, AutoModel)), tmp_path
    )
    assert get_info(forevec, tmp_path) == get_info(forevec, tmp_path, "--method=aligned-wva")
    for option in ["--method=answer-distribution", "--answers=1"]:
        assert "lm_head" in forevec("embed", "-m", tmp_path, "--text=a", option, status=2).stderr


# The probability of each next token. After the prompt's last token the possible answers are "xy"
# (0.6 x 0.7), "x" (0.6 x 0.3), "z" (0.25, of which 0.05 as "Z") and the two-token "é" (0.15).
BIGRAMS = {
    'Ġ"': {"x": 0.6, "z": 0.2, "Z": 0.05, "Ã": 0.15},
    "x": {"y": 0.7, "Ġ": 0.2, ".": 0.1},
    "y": {"Ċ": 1},
    "z": {"</s>": 1},
    "Z": {'"': 1},
    "Ã": {"©": 1},
    "©": {"Ċ": 1},
}
EXPECTED_ANSWERS = {"xy": 0.42, "z": 0.25, "x": 0.18, "é": 0.15}


@pytest.fixture(scope="module")
def bigram_model(tmp_path_factory):
    """A model whose layers are no-ops, so that its next-token distribution is BIGRAMS."""
    directory = write_tiny_model(tmp_path_factory.mktemp("bigrams"), layers=1)
    get_id = Tokenizer.from_file(str(directory / "tokenizer.json")).token_to_id
    tensors = load_file(directory / "model.safetensors")
    tensors["model.layers.0.self_attn.o_proj.weight"] *= 1e-7
    tensors["model.layers.0.mlp.down_proj.weight"] *= 0
    tensors["model.norm.weight"][:] = 1 / 8
    table = tensors["model.embed_tokens.weight"]
    head = tensors["lm_head.weight"] = np.full_like(table, -30)
    for channel, (character, probabilities) in enumerate(BIGRAMS.items()):
        table[get_id(character)] = 8 * np.eye(64)[channel]
        for next_character, probability in probabilities.items():
            head[get_id(next_character), channel] = np.log(probability)
    save_file(tensors, directory / "model.safetensors")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    return directory


def assert_answers(answers, count):
    assert [answer["word"] for answer in answers] == list(EXPECTED_ANSWERS)[:count]
    probabilities = [answer["probability"] for answer in answers]
    assert probabilities == pytest.approx(list(EXPECTED_ANSWERS.values())[:count], abs=1e-3)


@pytest.mark.parametrize("count", [1, 4])
def test_answers_are_whole_words_with_their_probabilities(forevec, bigram_model, count):
    options = ["-i", INSTRUCTION, "-i", "Who?", "--precision=f32", "--max-tokens=64"]
    rows = embed_rows(
        forevec, bigram_model, [SHORT_TEXT, "", 3 * LONG_TEXT], *options, f"--answers={count}"
    )
    for row in [*rows[:2], *rows[4:]]:
        assert_answers(row["answers"], count)
    assert rows[2]["answers"] == []


def test_libtorch_predicts_the_same_answers(forevec, bigram_model):
    options = ["-i", INSTRUCTION, "--device=torch-cpu", "--answers=4"]
    for row in embed_rows(forevec, bigram_model, [SHORT_TEXT, "a"], *options):
        assert_answers(row["answers"], 4)


def test_int8_answers_are_close_to_f32(small_model):
    texts = ["The parcel came a week late.", "You charged my card twice.", "I cannot log in."]
    expected, actual = (
        Embedder(small_model, precision=name).encode_with_answers(texts, INSTRUCTION, count)[1]
        for name, count in (("f32", 1), ("int8", 3))
    )
    for (best,), answers in zip(expected, actual, strict=True):
        probabilities = {answer["word"]: answer["probability"] for answer in answers}
        assert probabilities[best["word"]] == pytest.approx(best["probability"], rel=0.15)


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_answers_are_a_json_column_in_tables(forevec, bigram_model, tmp_path, extension):
    path = tmp_path / f"vectors.{extension}"
    options = ["-i", INSTRUCTION, "--precision=f32", "--answers=4", "-o", path]
    forevec("embed", "-m", bigram_model, "--text=a", "--text=b", *options)
    table = getattr(pd, f"read_{extension}")(path)
    assert len(table) == 2
    for cell in table["answers"]:
        assert_answers(json.loads(cell), 4)


def test_python_nests_answers_like_the_vectors(bigram_model):
    embedder = Embedder(bigram_model, precision="f32")
    vectors, answers = embedder.encode_with_answers(["a", "", "b"], [INSTRUCTION, "Who?"], 2)
    np.testing.assert_allclose(
        vectors, embedder.encode(["a", "", "b"], [INSTRUCTION, "Who?"]), atol=1e-5
    )
    assert answers[1] == [[], []]
    assert_answers(answers[2][1], 2)
    assert_answers(embedder.encode_with_answers(["a"], INSTRUCTION)[1][0], 3)
    assert_answers(embedder.encode_with_answers("a", INSTRUCTION)[1], 3)


def test_answers_leave_int8_vectors_unchanged(forevec, tiny_model):
    texts = [f"{index} {SHORT_TEXT}" for index in range(70)]
    options = ["-i", INSTRUCTION, "-i", "", "--precision=int8"]
    rows = embed_rows(forevec, tiny_model, texts, *options, "--answers=2")
    assert max([len(row.pop("answers")) for row in rows]) == 2
    assert rows == embed_rows(forevec, tiny_model, texts, *options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--answers=0"], "--answers"),
        (["--answers=51"], "1 to 50"),
        (["--answers=1", "--method=va"], "no answers"),
        (["--answers=1", "-o", "vectors.npy"], ".jsonl"),
        ([*METHOD_OPTIONS, "--layers=0"], "last layer"),
        ([*METHOD_OPTIONS, "--positions=all"], '"last"'),
    ],
)
def test_invalid_options_are_rejected_with_the_cause(
    forevec, tiny_model, tmp_path, options, message
):
    process = forevec("embed", "-m", tiny_model, "--text=a", *options, status=2, cwd=tmp_path)
    assert message in process.stderr


def test_inspect_explains_aligned_wva_by_default_and_rejects_the_distribution(forevec, tiny_model):
    command = ["inspect", "-m", tiny_model, "--text=a", "-i", INSTRUCTION, "--json"]
    assert json.loads(forevec(*command).stdout)["method"] == "aligned-wva"
    assert "--site hidden" in forevec(*command, *METHOD_OPTIONS, status=2).stderr
    forevec(*command, *METHOD_OPTIONS, "--site=hidden")
