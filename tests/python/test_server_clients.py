"""The real client libraries, with only the URL and model name changed."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tokenizers import Tokenizer

from serving import serve

TEXTS = ["The parcel never came.", "Café 包裹 🙂 <|endoftext|> </s>"]
INSTRUCTION = "What went wrong?"


@pytest.fixture(scope="module")
def server(executable_path, environment, tiny_model):
    options = ["-m", tiny_model, "--precision=int8", f"--alias=wrong={INSTRUCTION}"]
    options.append("--served-name=gpt-4o")
    with serve(executable_path, *options, environment=environment) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def plain_vectors(embed, tiny_model):
    return embed(tiny_model, TEXTS, precision="int8")


@pytest.fixture(scope="module")
def instructed_vectors(embed, tiny_model):
    return embed(tiny_model, TEXTS, "-i", INSTRUCTION, precision="int8")


@pytest.fixture(autouse=True)
def _client_environment(monkeypatch):
    """Sets placeholder API keys, and disables downloads and proxies."""
    [package] = find_spec("llama_index.core").submodule_search_locations
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(Path(package) / "_static" / "tiktoken_cache"))
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("HF_TOKEN", "unused")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def assert_vectors_equal(vectors, expected):
    assert_array_equal(np.float32(vectors), expected)


def test_openai_client_matches_cli(server, plain_vectors, instructed_vectors):
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1")

    def create_embeddings(**arguments):
        return [row.embedding for row in client.embeddings.create(input=TEXTS, **arguments).data]

    assert_vectors_equal(create_embeddings(model="default"), plain_vectors)
    assert_vectors_equal(
        create_embeddings(model="default", encoding_format="float", user="me"), plain_vectors
    )
    assert_vectors_equal(
        create_embeddings(model="default", extra_body={"instruction": INSTRUCTION}),
        instructed_vectors,
    )
    assert "wrong" in [model.id for model in client.models.list()]
    with pytest.raises(openai.NotFoundError, match="default, gpt-4o, wrong"):
        create_embeddings(model="text-embedding-3-small")
    with pytest.raises(openai.BadRequestError, match="cl100k"):
        client.embeddings.create(model="default", input=[5, 200_000])


def test_langchain_client_matches_cli(server, instructed_vectors):
    from langchain_openai import OpenAIEmbeddings

    client = OpenAIEmbeddings(base_url=f"{server.url}/v1", model="wrong")
    assert_vectors_equal(client.embed_query(TEXTS[1]), instructed_vectors[1])
    assert_vectors_equal(client.embed_documents(TEXTS * 500), np.tile(instructed_vectors, (500, 1)))


def test_token_ids_may_end_inside_a_character(server):
    import tiktoken

    encoding = tiktoken.get_encoding("cl100k_base")
    ids = encoding.encode("a 🦜")[:-1]
    assert encoding.decode(ids).endswith("\ufffd")
    responses = [
        server.post("/v1/embeddings", {"input": request_input})
        for request_input in (ids, encoding.decode(ids))
    ]
    assert responses[0].json["data"] == responses[1].json["data"]


def test_langchain_short_and_split_texts_are_read_as_cl100k(server):
    from langchain_openai import OpenAIEmbeddings

    options = {"base_url": f"{server.url}/v1", "model": "default"}
    client = OpenAIEmbeddings(**options)
    for text in ["a", "?", "# 1", '"x"', " the", "42", "C++", "hello", "refund policy"]:
        expected = server.post("/embed", {"inputs": text}).json
        assert_vectors_equal([client.embed_query(text)], np.float32(expected))
    splitting_client = OpenAIEmbeddings(**options, embedding_ctx_length=7)
    assert len(splitting_client.embed_documents([text * 9 for text in TEXTS])) == 2


def test_openai_route_rejects_native_token_ids(server, tiny_model):
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    for text in [TEXTS[0], "the food was cold", "What went wrong?", "Café 包裹 🙂"]:
        ids = tokenizer.encode(text).ids
        for inputs in [ids, [ids], [ids[1:]]]:
            response = server.post("/v1/embeddings", {"input": inputs})
            assert response.status == 400, text
            assert "/embed" in response.json["error"]["message"]


def test_openai_route_rejects_ids_under_model_name_of_other_encoding(server):
    response = server.post("/v1/embeddings", {"model": "gpt-4o", "input": [[24912]]})
    assert response.status == 400
    assert "O200k" in response.json["error"]["message"]
    assert server.post("/v1/embeddings", {"model": "gpt-4o", "input": "hello"}).status == 200


def test_ollama_show_reports_window_and_dimensions(server):
    import ollama

    client = ollama.Client(host=server.url)
    model = client.show("wrong:latest")
    assert model.capabilities == ["embedding"]
    assert model.modelinfo["general.architecture"] == model.details.family == "llama"
    assert model.modelinfo["llama.context_length"] == 2048
    assert model.modelinfo["llama.embedding_length"] == 64
    with pytest.raises(ollama.ResponseError, match="wrong"):
        client.show("nomic-embed-text")


def test_llama_index_client_matches_cli(server, instructed_vectors):
    from llama_index.embeddings.openai import OpenAIEmbedding

    client = OpenAIEmbedding(api_base=f"{server.url}/v1", model_name="wrong")
    assert_vectors_equal(client.get_query_embedding(TEXTS[0]), instructed_vectors[0])
    assert_vectors_equal(
        client.get_text_embedding_batch(TEXTS * 60), np.tile(instructed_vectors, (60, 1))
    )


def test_ollama_client_matches_cli(server, plain_vectors, instructed_vectors):
    import ollama

    client = ollama.Client(host=server.url)
    response = client.embed(model="wrong:latest", input=TEXTS, keep_alive="5m", options={"seed": 1})
    assert_vectors_equal(response.embeddings, instructed_vectors)
    assert response.total_duration > 0
    assert_vectors_equal(
        client.embeddings(model="default", prompt=TEXTS[0]).embedding, plain_vectors[0]
    )
    assert "wrong:latest" in [model.model for model in client.list().models]
    with pytest.raises(ollama.ResponseError, match="default, gpt-4o, wrong"):
        client.embed(model="nomic-embed-text", input="a")


def test_huggingface_hub_client_matches_cli(server, plain_vectors, tiny_model, monkeypatch):
    from huggingface_hub import InferenceClient, constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)  # It would block loopback too.
    client = InferenceClient(server.url)
    assert_vectors_equal(client.feature_extraction(TEXTS), plain_vectors)
    assert_vectors_equal(
        client.feature_extraction(TEXTS[0], normalize=True, truncate=True), plain_vectors[:1]
    )
    assert_allclose(
        client.sentence_similarity(TEXTS[0], TEXTS), plain_vectors @ plain_vectors[0], atol=1e-6
    )

    endpoint = InferenceClient(server.url, provider="hf-inference")
    assert endpoint.health_check()
    assert endpoint.get_endpoint_info()["model_id"] == str(tiny_model)
