"""`forevec inspect --json` against Transformers with eager attention."""

import json
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from families import FAMILIES, LONG_TEXT, SHORT_TEXT, build_model, randomize_weights, save_model
from reference import cosine, get_attention_projections, read_sites
from tiny import VOCAB_SIZE, write_embedder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

PAIR_OPTIONS = [f"--text={SHORT_TEXT}", f"--text={LONG_TEXT}"]
INSTRUCTION = "What went wrong?"


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def get_column(items, key):
    return np.array([item[key] for item in items])


def l2_normalize(vector):
    return vector / np.linalg.norm(vector)


@pytest.fixture(scope="module")
def inspect(forevec):
    def run(model, *options):
        process = forevec("inspect", "-m", model, "--precision=f32", "--json", *options)
        return json.loads(process.stdout)

    return run


def load_causal_model(directory):
    return AutoModelForCausalLM.from_pretrained(directory, attn_implementation="eager").eval()


def load_tokenizer(directory):
    return Tokenizer.from_file(f"{directory}/tokenizer.json")


def linearize_norm(norm, x):
    """Returns `norm` as a linear function, with its scale frozen at `x` and without its bias."""
    subtract_mean = (
        (lambda v: v - v.mean(-1, keepdims=True)) if hasattr(norm, "bias") else (lambda v: v)
    )
    output = norm(torch.tensor(x, dtype=torch.float32)) - getattr(norm, "bias", 0)
    factors = output.detach().numpy() / subtract_mean(x)
    return lambda parts: subtract_mean(parts) * factors


class ReferencePass:
    """A Transformers forward pass over one prompt of the report."""

    def __init__(self, model, prompt):
        self.decoder = model.base_model
        ids = get_column(prompt["tokens"], "id").tolist()
        self.sites = read_sites(model, ids)
        self.final_norm = self.decoder.ln_f if hasattr(self.decoder, "h") else self.decoder.norm
        captured_inputs = []
        hook = self.final_norm.register_forward_pre_hook(
            lambda _, x: captured_inputs.append(x[0][0])
        )
        with hook, torch.no_grad():
            result = model(torch.tensor([ids]), output_attentions=True, use_cache=False)
        self.residual = captured_inputs[0].numpy()
        self.attention = torch.cat(result.attentions).numpy()  # (layer, head, query, key)
        self.probabilities = result.logits[0].softmax(-1).numpy()
        self.token_count = load_tokenizer(model.name_or_path).get_vocab_size()

    def get_contributions(self, site, layer, position):
        """Returns each (head, token) contribution to the `site` state at `position`."""
        heads = self.attention.shape[1]
        size = self.sites["attention"].shape[-1] // heads
        values = self.sites["value"][layer]
        values = values.reshape(len(values), -1, size)
        values = values.repeat(heads // values.shape[1], axis=1)
        parts = np.einsum(
            "ht,thc,hg->htgc", self.attention[layer, :, position], values, np.eye(heads)
        ).reshape(heads, len(values), -1)
        if site == "attention":
            return parts
        weight = get_attention_projections(self.decoder)[layer][2].weight.detach().numpy()
        parts = parts @ (weight if hasattr(self.decoder, "h") else weight.T)
        if site == "aligned":
            return parts
        if self.decoder.config.model_type.startswith("gemma"):
            norm = self.decoder.layers[layer].post_attention_layernorm
            parts = linearize_norm(norm, self.sites["aligned"][layer, position])(parts)
        return linearize_norm(self.final_norm, self.residual[position])(parts)


def check_positions(prompt, run):
    """Checks the attention weights and top tokens of each traced position."""
    assert prompt["positions"]
    for traced_position in prompt["positions"]:
        position = traced_position["position"]
        assert_close(traced_position["attention"], run.attention[:, :, position])
        if traced_position["words"] is not None:
            # The embedding table has more rows than the tokenizer has tokens.
            top_ids = np.argsort(-run.probabilities[position, : run.token_count])[:5]
            assert get_column(traced_position["words"], "id").tolist() == top_ids.tolist()
            assert_close(
                get_column(traced_position["words"], "probability"),
                run.probabilities[position, top_ids],
            )


def check_attributions(embedder, runs, weights):
    """`weights` maps the negative index of each pooled position to its weight."""
    site, layers = (embedder["read_outs"][0][key] for key in ["site", "layers"])
    states = [run.sites[site][layers].mean(0) for run in runs]
    pooled = [sum(weight * state[offset] for offset, weight in weights.items()) for state in states]
    assert_close(embedder["similarity"], cosine(*pooled))

    for index, (text, run) in enumerate(zip(embedder["texts"], runs, strict=True)):
        [prompt] = text["prompts"]
        direction = l2_normalize(pooled[1 - index]) / np.linalg.norm(pooled[index])
        sources = range(layers[-1] + 1) if site == "hidden" else layers
        heads = np.array([
            sum(w * run.get_contributions(site, layer, i) @ direction for i, w in weights.items())
            for layer in sources
        ]) / len(layers)  # fmt: skip
        assert get_column(prompt["heads"], "layer").tolist() == list(sources)
        assert_close(get_column(prompt["heads"], "shares"), heads)
        assert_close(get_column(prompt["tokens"], "share"), heads.sum((0, 1)))
        assert_close(prompt["rest"], embedder["similarity"] - heads.sum())
        assert_close(
            get_column(prompt["positions"], "share"),
            [weight * states[index][offset] @ direction for offset, weight in weights.items()],
        )


# These cover biases, sliding windows, softcapping, all norm types and bidirectional attention.
@pytest.mark.parametrize(
    "family", ["llama-biases", "qwen3", "gemma2", "gpt2", "phi3-longrope", "mistral-bidirectional"]
)
def test_last_token_attributions_match_transformers(inspect, tmp_path, family):
    model = randomize_weights(build_model(FAMILIES[family].config(), tmp_path))
    save_model(model, tmp_path)
    runs = None
    for recipe in ["wva --layers=0,2", "aligned-wva --layers=1-2", "last"]:
        report = inspect(tmp_path, *PAIR_OPTIONS, "--template=plain", "--method", *recipe.split())
        [embedder] = report["embedders"]
        prompts = [text["prompts"][0] for text in embedder["texts"]]
        runs = runs or [ReferencePass(model, prompt) for prompt in prompts]
        check_attributions(embedder, runs, {-1: 1})
        for prompt, run in zip(prompts, runs, strict=True):
            check_positions(prompt, run)
            assert (prompt["positions"][0]["words"] is None) == ("bidirectional" in family)


@pytest.mark.parametrize(("method", "site"), [("va", "value"), ("mean", "hidden")])
def test_mean_pooling_is_attributed_to_each_position(inspect, tiny_model, method, site):
    [embedder] = inspect(tiny_model, *PAIR_OPTIONS, "--method", method, "--layers=1-2")["embedders"]
    prompts = [text["prompts"][0] for text in embedder["texts"]]
    model = load_causal_model(tiny_model)
    states = [ReferencePass(model, prompt).sites[site][1:] for prompt in prompts]
    for prompt, own_states, other_states in zip(prompts, states, states[::-1], strict=True):
        products = (
            own_states
            * l2_normalize(other_states.sum((0, 1)))
            / np.linalg.norm(own_states.sum((0, 1)))
        )
        assert_close(get_column(prompt["tokens"], "share"), products.sum((0, 2)))
        assert prompt["positions"] == []
        assert prompt["rest"] == 0
        if site == "value":
            heads = products.reshape(2, -1, 2, 16).sum(-1).transpose(0, 2, 1)
            assert_close(get_column(prompt["heads"], "shares"), heads)
        else:
            assert prompt["heads"] == []


def test_trained_embedder_is_reported_with_base_model(inspect, tiny_model, tmp_path):
    look_ahead = np.random.default_rng(0).normal(size=(3, 64))
    read_out = {"site": "hidden", "layers": [2], "positions": "daap"}
    recipe = {"read_out": read_out, "look_ahead": 3, "eos": True}
    write_embedder(tmp_path, tiny_model, recipe, {"look_ahead": look_ahead})
    torch.manual_seed(0)
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "o_proj"], init_lora_weights=False)
    peft_model = get_peft_model(load_causal_model(tiny_model), lora)
    peft_model.save_pretrained(tmp_path)
    trained, base = peft_model.merge_and_unload(), load_causal_model(tiny_model)
    table = torch.cat([trained.model.embed_tokens.weight, torch.tensor(look_ahead).float()])
    trained.model.embed_tokens = torch.nn.Embedding.from_pretrained(table)

    gold_outputs = ["the parcel", "slow"]
    report = inspect(
        tmp_path, *PAIR_OPTIONS, "-i", INSTRUCTION, *(f"--gold={gold}" for gold in gold_outputs)
    )
    tokenizer = load_tokenizer(tiny_model)
    daap = {-4: 1 / 2, -3: 1 / 6, -2: 1 / 6, -1: 1 / 6}
    assert report["embedders"][1]["model"] == str(tiny_model)
    for embedder, model, weights in zip(
        report["embedders"], [trained, base], [daap, {-1: 1}], strict=True
    ):
        prompts = [text["prompts"][0] for text in embedder["texts"]]
        runs = [ReferencePass(model, prompt) for prompt in prompts]
        check_attributions(embedder, runs, weights)
        for text, prompt, run, gold in zip(
            [SHORT_TEXT, LONG_TEXT], prompts, runs, gold_outputs, strict=True
        ):
            prompt_ids = tokenizer.encode(f"{text}\n{INSTRUCTION}</s>").ids
            look_ahead_ids = list(range(VOCAB_SIZE, VOCAB_SIZE + len(weights) - 1))
            assert get_column(prompt["tokens"], "id").tolist() == prompt_ids + look_ahead_ids
            check_positions(prompt, run)
            teacher_states = read_sites(base, prompt_ids + tokenizer.encode(gold).ids[1:])[
                "hidden"
            ][-1]
            states = [*run.sites["hidden"][-1, -len(weights) :], *teacher_states[len(prompt_ids) :]]
            assert_close(prompt["cosines"], [[cosine(a, b) for b in states] for a in states])


def test_fully_tuned_model_reports_base_or_reason_for_absence(inspect, tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "trained")
    recipe = {"read_out": {"site": "hidden", "layers": [2], "positions": "last"}}
    write_embedder(directory, tiny_model, recipe, {})
    assert get_column(inspect(directory, *PAIR_OPTIONS)["embedders"], "model")[1] == str(tiny_model)

    for base, reason in [(tmp_path / "gone", "gone"), ("", "does not name it")]:
        report = inspect(write_embedder(directory, base, recipe, {}), *PAIR_OPTIONS)
        assert len(report["embedders"]) == 1
        assert reason in report["no_base"]


def make_dense_layer(inputs, outputs, activation):
    return {"inputs": inputs, "outputs": outputs, "bias": True, "activation": activation}


@pytest.mark.parametrize(
    ("fusion", "second_site", "width", "shortening"),
    [("join", "value", 96, "project"), ("sum", "aligned", 64, "cut")],
)
def test_attributions_sum_to_similarity_with_fitted_layers(
    inspect, embed, tiny_model, tmp_path, fusion, second_site, width, shortening
):
    routed_readout = {"site": "attention", "layers": [0, 2], "positions": "last", "gate": 0.7}
    recipe = {
        "read_out": [
            routed_readout | {"router": [make_dense_layer(128, 2, "identity")]},
            {"site": second_site, "layers": [1, 2], "positions": "all", "gate": 0.4},
        ],
        "fusion": fusion,
        "centre": True,
        "dense": [make_dense_layer(width, 40, "tanh"), make_dense_layer(40, 30, "identity")],
        "dimensions": 12,
        "shortening": shortening,
    }
    random = np.random.default_rng(1)
    tensors = {"centre": random.normal(0, 0.05, width)}
    layer_shapes = {"router.0.0": (2, 128), "dense.0": (40, width), "dense.1": (30, 40)}
    for name, shape in layer_shapes.items():
        tensors[f"{name}.weight"] = random.normal(size=shape)
        tensors[f"{name}.bias"] = random.normal(size=shape[0])
    write_embedder(tmp_path, tiny_model, recipe, tensors)

    tuned, base = inspect(tmp_path, *PAIR_OPTIONS)["embedders"]
    assert_close(tuned["similarity"], cosine(*embed(tmp_path, [SHORT_TEXT, LONG_TEXT])))
    for text in tuned["texts"]:
        [prompt] = text["prompts"]
        assert abs(text["fitted"]) > 0.01
        assert_close(prompt["rest"], 0)
        assert_close(
            get_column(prompt["tokens"], "share").sum() + text["fitted"], tuned["similarity"]
        )
    assert get_column(base["texts"], "fitted").tolist() == [0, 0]


def test_model_without_lm_head_has_no_top_tokens(inspect, tmp_path):
    model = randomize_weights(
        build_model(FAMILIES["llama2"].config(tie_word_embeddings=False), tmp_path)
    )
    [embedder] = inspect(save_model(model.model, tmp_path), PAIR_OPTIONS[0])["embedders"]
    assert embedder["texts"][0]["prompts"][0]["positions"][0]["words"] is None


def test_token_texts_concatenate_to_prompt(inspect, tiny_model):
    text = "包裹 never came 🙂"
    report = inspect(tiny_model, "--text", text, "--template=plain", "-i", "Why?", "-i", "Who?")
    for analysis, instruction in zip(
        report["embedders"][0]["texts"], ["Why?", "Who?"], strict=True
    ):
        tokens = analysis["prompts"][0]["tokens"]
        assert "".join(token["text"] for token in tokens) == f"<s>{instruction}\n{text}"
        assert "".join(token["text"] for token in tokens if token["kind"] == "text") == text


def test_oversized_attention_output_is_rejected(forevec, tmp_path):
    directory = tmp_path / "deep"
    config = FAMILIES["llama2"].config(num_hidden_layers=12, max_position_embeddings=1024)
    save_model(build_model(config, directory), directory)
    read_out = {"site": "hidden", "layers": [11], "positions": "daap"}
    recipe = {"read_out": read_out, "look_ahead": 256, "max_tokens": 1024}
    write_embedder(tmp_path, directory, recipe, {"look_ahead": np.ones((256, 72))})
    process = forevec("inspect", "-m", tmp_path, "--text", "#" * 400, "--json", status=2)
    assert "limit of inspect is 540 tokens" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--json", "--text"),
        ("--text=a", "-o page.html"),
        ("--text=a --text=b --text=c --json", "a pair at most"),
        ("--text=a -o notes.csv", "not an .html file"),
        ("--text=a -o missing/page.html", "cannot write"),
        ("--text=a --json --device=cuda", "CPU only"),
    ],
)
def test_invalid_arguments_are_rejected_before_model_load(forevec, tmp_path, arguments, message):
    process = forevec("inspect", "-m", "./none", *arguments.split(), status=2, cwd=tmp_path)
    assert message in process.stderr
    assert list(tmp_path.iterdir()) == []
