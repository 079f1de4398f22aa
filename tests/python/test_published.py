"""Tiny embedders saved by sentence-transformers and PEFT, against those libraries."""

import gzip
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)

import reference
from forevec import Embedder, InputError, TruncationWarning
from serving import serve
from tiny import VOCAB_SIZE, write_tokenizer

TEXTS = ["the parcel never came", "a", "the food was cold, and the service was slow. " * 3]
SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
}


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def save_sentence_transformer(directory, config, special_tokens, modules, limit=256, **options):
    """Saves a random model with sentence-transformers and returns it reloaded."""
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(directory / "base")
    write_tokenizer(directory / "base", special_tokens)
    edit_json(
        directory / "base/tokenizer_config.json",
        lambda old_config: old_config | {"chat_template": None},
    )
    modules = [Transformer(str(directory / "base"), max_seq_length=limit), *modules]
    SentenceTransformer(modules=modules, device="cpu", **options).save(
        str(directory), create_model_card=False
    )
    return SentenceTransformer(str(directory), device="cpu")


def assert_vectors_close(vectors, expected):
    assert reference.cosine(vectors, expected).min() >= 0.99999


def test_qwen3_embedding_layout_matches_sentence_transformers(embed, tmp_path):
    model = save_sentence_transformer(
        tmp_path,
        transformers.Qwen3Config(**SIZES),
        "$A <s>",  # The suffix token differs from EOS.
        [Pooling(32, "lasttoken"), Normalize()],
        prompts={"query": "Instruct: Find a passage\nQuery:", "document": ""},
    )
    assert_vectors_close(embed(tmp_path, TEXTS), model.encode_document(TEXTS))
    assert_vectors_close(embed(tmp_path, TEXTS, "--as", "query"), model.encode_query(TEXTS))
    assert_vectors_close(
        embed(tmp_path, TEXTS, "-i", "Name the fault"),
        model.encode(TEXTS, prompt="Instruct: Name the fault\nQuery:"),
    )
    assert_vectors_close(
        embed(tmp_path, TEXTS, "--dimensions", 8), model.encode(TEXTS, truncate_dim=8)
    )


def test_embedding_gemma_layout_matches_sentence_transformers(embed, tmp_path):
    layers = ["sliding_attention", "full_attention"]
    model = save_sentence_transformer(
        tmp_path,
        transformers.Gemma3TextConfig(
            **SIZES, use_bidirectional_attention=True, sliding_window=8, layer_types=layers
        ),
        "<s> $A </s>",
        [Pooling(32, "mean"), Dense(32, 70, False, None), Dense(70, 24), Normalize()],
        prompts={
            "query": "task: search result | query: ",
            "document": "title: none | text: ",
            "STS": "task: sentence similarity | query: ",
        },
    )
    texts = [*TEXTS, "the parcel"]  # A bidirectional model cannot share this prefix.
    assert_vectors_close(embed(tmp_path, texts), model.encode_document(texts))
    assert_vectors_close(embed(tmp_path, texts, "--as", "query"), model.encode_query(texts))
    assert_vectors_close(
        embed(tmp_path, texts, "--template", "STS"), model.encode(texts, prompt_name="STS")
    )
    assert_vectors_close(
        embed(tmp_path, texts, "-i", "clustering"),
        model.encode(texts, prompt="task: clustering | query: "),
    )


def test_legacy_e5_mistral_layout_matches_sentence_transformers(embed, tmp_path):
    prompt = "Instruct: Find a passage\nQuery: "
    model = save_sentence_transformer(
        tmp_path,
        transformers.MistralConfig(**SIZES),
        "<s> $A </s>",
        [Pooling(32, "lasttoken"), Normalize()],
        limit=40,
        prompts={"web_search_query": prompt},
    )
    # Rewrites the files in the version 2 format, where only add_eos_token adds the suffix token.
    write_tokenizer(tmp_path, "<s> $A")
    edit_json(
        tmp_path / "tokenizer_config.json", lambda old_config: old_config | {"add_eos_token": True}
    )
    edit_json(tmp_path / "sentence_bert_config.json", lambda _: {"max_seq_length": 40})
    edit_json(
        tmp_path / "1_Pooling/config.json",
        lambda _: {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True},
    )
    edit_json(
        tmp_path / "modules.json",
        lambda modules: [
            module | {"type": "sentence_transformers.models." + module["type"].split(".")[-1]}
            for module in modules
        ],
    )
    assert_vectors_close(embed(tmp_path, TEXTS), model.encode(TEXTS))
    assert_vectors_close(
        embed(tmp_path, TEXTS, "--as", "query"), model.encode(TEXTS, prompt=prompt)
    )


@pytest.mark.parametrize("prompt", ["query: ", "query:\n", ""])
def test_unpooled_prompt_and_max_length_match_sentence_transformers(embed, tmp_path, prompt):
    model = save_sentence_transformer(
        tmp_path,
        transformers.LlamaConfig(**SIZES),
        "<s> $A </s>",
        [Pooling(32, "mean", include_prompt=False)],
        limit=20,
        prompts={"any": prompt},
        default_prompt_name="any",
    )
    assert_vectors_close(embed(tmp_path, TEXTS), model.encode(TEXTS))


def test_adapter_is_applied_to_base_model(forevec, embed, tiny_model, tmp_path):
    torch.manual_seed(0)
    base, tokenizer = reference.load_model(tiny_model)
    lora = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "up_proj"], init_lora_weights=False)
    model = get_peft_model(base, lora)
    model.save_pretrained(tmp_path)
    with torch.no_grad():
        states = [model(**tokenizer(text, return_tensors="pt"))[0][0, -1] for text in TEXTS]

    assert "--method" in forevec("embed", "-m", tmp_path, "--text", "a", status=2).stderr
    options = ["--method", "last", "--template", "plain"]
    assert_vectors_close(embed(tmp_path, TEXTS, *options), np.stack(states))

    # A saved embedder needs no options, and its `model` overrides the adapter's base model.
    recipe = json.loads(forevec("info", "-m", tmp_path, *options, "--json").stdout)["recipe"]
    shutil.copytree(tiny_model, tmp_path / "base")
    (tmp_path / "forevec.json").write_text(json.dumps(recipe | {"model": "base"}))
    edit_json(
        tmp_path / "adapter_config.json",
        lambda old_config: old_config | {"base_model_name_or_path": "/gone"},
    )
    assert_vectors_close(embed(tmp_path, TEXTS), np.stack(states))


def test_embedder_api_matches_sentence_transformers(tmp_path):
    model = save_sentence_transformer(
        tmp_path,
        transformers.Qwen3Config(**SIZES),
        "<s> $A",
        [Pooling(32, "mean", include_prompt=False)],
        prompts={"query": "query: ", "document": "passage: ", "topic": "The topic of "},
    )
    embedder = Embedder(tmp_path, precision="f32")
    texts = TEXTS[::2]  # TEXTS[1] merges into the prompt's last token, leaving none to pool.
    for method, keywords in [
        ("encode_query", {}),
        ("encode_document", {"truncate_dim": 8}),
        ("encode", {"prompt_name": "query"}),
        ("encode", {"prompt_name": "topic", "batch_size": 2}),
        ("encode", {"prompt": "some text: "}),
    ]:
        keywords |= {"convert_to_tensor": True, "normalize_embeddings": False}
        actual, reference_vectors = (
            getattr(item, method)(texts, **keywords) for item in (embedder, model)
        )
        torch.testing.assert_close(actual, reference_vectors, atol=1e-4, rtol=0)
    for method in ("similarity", "similarity_pairwise"):
        actual, expected = (
            getattr(item, method)(reference_vectors, reference_vectors.flip(0))
            for item in (embedder, model)
        )
        torch.testing.assert_close(actual, expected)


PROMPTS = {"query": "task: search | query: ", "document": "title: none | text: ", "STS": "sts: "}
LONG_TEXT = "the food was cold, and the service was 🐌. " * 12


def save_model_with_prompts(directory, **options):
    config = transformers.LlamaConfig(**SIZES)
    modules = [Pooling(32, "mean"), Normalize()]
    return save_sentence_transformer(
        directory, config, "<s> $A </s>", modules, limit=64, prompts=PROMPTS, **options
    )


@pytest.fixture(scope="module")
def prompted_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prompted")
    return directory, save_model_with_prompts(directory)


@pytest.fixture(scope="module")
def prompted_server(executable_path, environment, prompted_model):
    options = ["-m", prompted_model[0], "--precision=f32"]
    with serve(executable_path, *options, environment=environment) as server:
        yield server


@pytest.mark.parametrize("default_prompt_name", [None, "STS", "query"])
def test_encode_applies_only_the_default_prompt(embed, tmp_path, default_prompt_name):
    model = save_model_with_prompts(tmp_path, default_prompt_name=default_prompt_name)
    embedder = Embedder(tmp_path, precision="f32")
    for method in ["encode", "encode_document", "encode_query"]:
        assert_vectors_close(
            getattr(embedder, method)(TEXTS[:2]), getattr(model, method)(TEXTS[:2])
        )
    assert_vectors_close(embed(tmp_path, TEXTS, "--as=unspecified"), model.encode(TEXTS))
    explicit_embedder = embedder.with_recipe(template="document")
    assert_vectors_close(explicit_embedder.encode(TEXTS[:2]), model.encode_document(TEXTS[:2]))


def test_server_adds_no_prompt_unless_a_role_is_named(prompted_server, prompted_model):
    model = prompted_model[1]

    def post(texts, name):
        return prompted_server.post("/api/embed", {"input": texts, "model": name})

    responses = [
        (post([PROMPTS["query"] + text for text in TEXTS], "default"), model.encode_query(TEXTS)),
        (post(TEXTS, "default:query"), model.encode_query(TEXTS)),
        (post(TEXTS, "default:document:latest"), model.encode_document(TEXTS)),
    ]
    for response, expected in responses:
        assert_vectors_close(np.float32(response.json["embeddings"]), expected)
    assert len({response.headers["X-Forevec-Fingerprint"] for response, _ in responses}) == 1


def test_saved_embedder_keeps_document_prompt_and_fingerprint(prompted_model, tmp_path):
    directory, model = prompted_model
    published_embedder = Embedder(directory, precision="f32")
    (tmp_path / "forevec.json").write_text(json.dumps(published_embedder.describe()["recipe"]))
    saved_embedder = Embedder(tmp_path, precision="f32")
    assert saved_embedder.fingerprint == published_embedder.fingerprint
    assert_vectors_close(saved_embedder.encode(TEXTS[:2]), model.encode_document(TEXTS[:2]))


@pytest.mark.parametrize("method", ["encode", "encode_query", "encode_document"])
def test_positional_prompt_name_is_rejected(prompted_model, tiny_model, method):
    directory, model = prompted_model
    encode = getattr(Embedder(directory, precision="f32"), method)
    for name in PROMPTS:
        with pytest.raises(InputError, match=f"prompt_name='{name}'.*instruction='{name}'"):
            encode(TEXTS[:2], name)
    expected = model.encode(TEXTS[:2], prompt="task: query | query: ")
    assert_vectors_close(encode(TEXTS[:2], instruction="query"), expected)
    assert getattr(Embedder(tiny_model), method)("a", "query").any()


def test_encode_warns_with_count_of_truncated_texts(prompted_model):
    directory, model = prompted_model
    embedder = Embedder(directory, precision="f32")
    texts = [LONG_TEXT, "a", LONG_TEXT[4:]]
    with pytest.warns(TruncationWarning, match="truncated 2 .*max_tokens=64") as caught_warnings:
        vectors = embedder.encode(texts)
    assert [(item.message.count, item.filename) for item in caught_warnings] == [(2, __file__)]
    assert_vectors_close(vectors, model.encode(texts))
    with pytest.warns(TruncationWarning, match="truncated 2 "):
        embedder.readouts(texts, ["one", "two"])
    with warnings.catch_warnings(action="error"):
        embedder.encode("a")
        embedder.with_recipe(overflow="cut-tokens").encode(texts)


@pytest.mark.parametrize("fields", [{}, {"truncate": True}])
def test_server_reports_count_of_truncated_inputs(prompted_server, prompted_model, fields):
    # Some of these reach the limit inside a character.
    texts = ["a", *("z" * length + "🐌" * 30 for length in range(4)), LONG_TEXT]
    initial_count = prompted_server.metric("forevec_truncated_texts_total")
    response = prompted_server.post("/embed", {"inputs": texts, **fields})
    assert_vectors_close(np.float32(response.json), prompted_model[1].encode(texts))
    assert response.headers["X-Forevec-Truncated-Inputs"] == "5"
    assert prompted_server.metric("forevec_truncated_texts_total") == initial_count + 5


def test_truncation_direction_applies_to_default_truncation(prompted_server):
    body = {"inputs": LONG_TEXT, "truncation_direction": "Left"}
    left = prompted_server.post("/embed", body).json
    assert left == prompted_server.post("/embed", body | {"truncate": True}).json
    assert left != prompted_server.post("/embed", {"inputs": LONG_TEXT}).json


PROMPTRIEVER = "samaya-ai/promptriever-llama2-7b-v1"
RELEVANCE_INSTRUCTION = "Only recent news is relevant."


@pytest.fixture(scope="module")
def promptriever_environment(tiny_model, tmp_path_factory):
    """An offline hub cache that holds the tiny model under Promptriever's id."""
    cache = tmp_path_factory.mktemp("hub")
    repository, commit = cache / f"models--{PROMPTRIEVER.replace('/', '--')}", "0" * 40
    shutil.copytree(tiny_model, repository / "snapshots" / commit)
    files = {path.name: {"size": path.stat().st_size} for path in tiny_model.iterdir()}
    for path, content in [
        (repository / "refs/main", commit),
        (repository / f"trees/{commit}.json", json.dumps({"format_version": 1, "files": files})),
    ]:
        path.parent.mkdir()
        path.write_text(content)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def compute_last_states(model_directory, prompts):
    model, tokenizer = reference.load_model(model_directory)
    with torch.no_grad():
        return np.stack(
            [model(**tokenizer(item, return_tensors="pt"))[0][0, -1] for item in prompts]
        )


def test_promptriever_adds_question_mark_before_instruction(
    embed, tiny_model, promptriever_environment
):
    queries = {
        "what went wrong": "what went wrong?",
        " what went wrong \n": "what went wrong?",
        "What went wrong?": "What went wrong?",
        "The food was cold. ": "The food was cold.",
        "Help!": "Help!",
        "a, b;": "a, b;?",
    }
    options = ["--as=query", "-i", f" {RELEVANCE_INSTRUCTION} "]
    vectors = embed(PROMPTRIEVER, queries, *options, env=promptriever_environment)
    prompts = [f"query:  {query} {RELEVANCE_INSTRUCTION}</s>" for query in queries.values()]
    assert_vectors_close(vectors, compute_last_states(tiny_model, prompts))
    uninstructed_vectors = embed(PROMPTRIEVER, ["why"], "--as=query", env=promptriever_environment)
    assert_vectors_close(uninstructed_vectors, compute_last_states(tiny_model, ["query:  why</s>"]))


@pytest.mark.parametrize("model_options", [[], ["-m", PROMPTRIEVER]])
def test_promptriever_index_of_commit_6870b6a_keeps_its_scores(
    forevec, promptriever_environment, tmp_path, model_options
):
    """The index stores its recipe, which has no question mark."""
    fixture = Path(__file__).parents[1] / "fixtures/format-1/promptriever.db.gz"
    index = tmp_path / "promptriever.db"
    index.write_bytes(gzip.decompress(fixture.read_bytes()))
    options = [
        "--db",
        index,
        "-i",
        RELEVANCE_INSTRUCTION,
        "--precision=f32",
        "--json",
        *model_options,
    ]
    process = forevec("search", "what went wrong", *options, env=promptriever_environment)
    scores = {hit["id"]: hit["score"] for hit in json.loads(process.stdout)}
    assert scores == pytest.approx({"1": 0.9318486, "2": 0.8246109}, abs=1e-5)
