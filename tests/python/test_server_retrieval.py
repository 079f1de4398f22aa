"""The server's rerank, search and classify routes, and the clients that call them."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonschema import validate
from numpy.testing import assert_allclose

from forevec import Error, Index, InputError, RemoteIndex, Reranker
from serving import format_post_request, serve, wait_until
from tiny import write_tiny_model

QUERY = "where is my parcel"
TEXTS = ["The parcel never came.", 'Café 包裹 🙂 "</s>"', "I was charged twice.", ""]
INSTRUCTION = "What went wrong?"
LABELS = [{"name": "billing", "description": "charged wrongly"}, "delivery", "login"]
REQUEST_BODIES = {
    "/rerank": {"query": QUERY, "texts": TEXTS, "return_text": True},
    "/v1/rerank": {"query": QUERY, "documents": TEXTS, "return_documents": True},
    "/v2/rerank": {"query": QUERY, "documents": TEXTS},
    "/search": {"query": QUERY, "passages": True},
    "/classify": {"inputs": TEXTS, "labels": LABELS, "instruction": INSTRUCTION},
}


@pytest.fixture(scope="module")
def reranker_directory(tmp_path_factory):
    """A random decoder reranker in the files of sentence-transformers."""
    directory = write_tiny_model(tmp_path_factory.mktemp("reranker"), seed=2, context=256)
    (directory / "1_LogitScore").mkdir()
    for name, content in {
        "modules.json": [
            {"path": "", "type": "sentence_transformers.Transformer"},
            {"path": "1_LogitScore", "type": "sentence_transformers.LogitScore"},
        ],
        "1_LogitScore/config.json": {"true_token_id": 10, "false_token_id": 11},
        "sentence_bert_config.json": {"modality_config": {"message": {}}},
        "config_sentence_transformers.json": {"model_type": "CrossEncoder"},
    }.items():
        (directory / name).write_text(json.dumps(content))
    return directory


@pytest.fixture(scope="module")
def reranker(reranker_directory):
    return Reranker(reranker_directory, precision="int8")


@pytest.fixture(scope="module")
def index(tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("index")
    (directory / "guide.md").write_text("# Help\n\n## Parcels\n\nTrack the parcel online.\n")
    index = Index(directory / "index.db", tiny_model, precision="int8")
    index.add(TEXTS[:3], ids=["a", "b", "c"], columns={"price": [5, 10, 20]}, source="crm")
    index.add_files(directory / "guide.md", instruction=INSTRUCTION)
    return index


@pytest.fixture(scope="module")
def server(executable_path, environment, index, reranker_directory):
    options = ["--db", index.path, "--reranker", reranker_directory, "--precision=int8"]
    with serve(executable_path, *options, environment=environment) as running:
        yield running
        assert running.stop() == running.startup_log


@pytest.fixture(autouse=True)
def _disable_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def post_json(server, path, **body):
    response = server.post(path, body)
    assert response.status == 200, response.body
    return response.json


def get_expected_ranking(reranker, texts=TEXTS, **options):
    ranking = reranker.rank(QUERY, texts, **options)
    return [(entry["corpus_id"], pytest.approx(entry["score"], rel=1e-6)) for entry in ranking]


def test_tei_rerank_returns_the_library_ranking(server, reranker):
    for path in ["/rerank", "/"]:
        hits = post_json(server, path, query=QUERY, texts=TEXTS, return_text=True)
        assert [(hit["index"], hit["score"]) for hit in hits] == get_expected_ranking(reranker)
        assert all(hit["text"] == TEXTS[hit["index"]] for hit in hits)
    hits = post_json(server, "/rerank", query=QUERY, texts=TEXTS, raw_scores=True, instruction="a")
    expected = get_expected_ranking(reranker, activation="identity", instruction="a")
    assert [tuple(hit.values()) for hit in hits] == expected


def test_decoder_rerank_computes_the_query_once(server):
    row_count, token_count = map(server.metric, ["forevec_batch_tokens", "forevec_tokens"])
    post_json(server, "/rerank", query=QUERY * 8, texts=list("abcdefgh"))
    row_count = server.metric("forevec_batch_tokens") - row_count
    assert 0 < row_count < (server.metric("forevec_tokens") - token_count) / 3


def test_cohere_clients_return_the_library_ranking(server, reranker):
    import cohere

    expected = get_expected_ranking(reranker, top_k=2)
    client = cohere.ClientV2("unused", base_url=server.url)
    results = client.rerank(model="default", query=QUERY, documents=TEXTS, top_n=2).results
    assert [(result.index, result.relevance_score) for result in results] == expected
    with pytest.raises(cohere.NotFoundError, match="default"):
        client.rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS)

    documents = [{"text": text} for text in TEXTS]
    client = cohere.Client("unused", base_url=server.url)
    results = client.rerank(
        query=QUERY, documents=documents, top_n=2, return_documents=True
    ).results
    assert [(result.index, result.relevance_score) for result in results] == expected
    assert results[0].document.text == TEXTS[results[0].index]


def test_cohere_rank_fields_and_max_tokens_per_doc_select_the_text(server, reranker):
    def get_score(**body):
        return post_json(server, "/rerank", query=QUERY, **body)["results"][0]["relevance_score"]

    documents = [{"title": "Late", "body": "No parcel", "year": 2026}]
    [(_, expected)] = get_expected_ranking(reranker, ["Late\nNo parcel"])
    assert get_score(documents=documents, rank_fields=["title", "body"]) == expected
    [(_, expected)] = get_expected_ranking(reranker, ["123"])
    assert get_score(documents=["1234567"], max_tokens_per_doc=3) == expected


def test_langchain_compressors_return_the_library_ranking(server, reranker):
    from langchain_cohere import CohereRerank
    from langchain_core.documents import Document

    from forevec.langchain import ForevecRerank

    documents = [Document(text, metadata={"index": index}) for index, text in enumerate(TEXTS)]
    for compressor in [
        CohereRerank(model="default", base_url=server.url, cohere_api_key="unused"),
        ForevecRerank(reranker=reranker),
    ]:
        results = compressor.compress_documents(documents, QUERY)
        expected = get_expected_ranking(reranker, top_k=3)
        assert [tuple(result.metadata.values()) for result in results] == expected
    assert documents[0].metadata == {"index": 0}


def test_llama_index_postprocessor_returns_the_library_ranking(reranker):
    from llama_index.core.schema import NodeWithScore, TextNode

    from forevec.llama_index import ForevecRerank

    nodes = [NodeWithScore(node=TextNode(text=text)) for text in TEXTS]
    results = ForevecRerank(reranker, top_n=2).postprocess_nodes(nodes, query_str=QUERY)
    expected = get_expected_ranking(reranker, top_k=2)
    assert [(TEXTS.index(result.text), result.score) for result in results] == expected


def test_cross_encoder_given_as_the_model_serves_tei_and_hugging_face_clients(
    executable_path, environment
):
    from huggingface_hub import InferenceClient

    model = "cross-encoder/ms-marco-MiniLM-L6-v2"
    reranker = Reranker(model, precision="int8")
    options = ["-m", model, "--precision=int8", "--served-name=rerank-v3.5"]
    with serve(executable_path, *options, environment=environment) as server:
        scores = InferenceClient(server.url, token="unused").sentence_similarity(QUERY, TEXTS)
        pairs = [(QUERY, text) for text in TEXTS]
        assert_allclose(scores, reranker.predict(pairs, activation="sigmoid"), rtol=1e-6)
        assert post_json(server, "/rerank", model="rerank-v3.5", query=QUERY, texts=TEXTS)
        assert list(server.get("/info").json["model_type"]) == ["reranker"]
        assert [entry["type"] for entry in server.get("/v1/models").json["data"]] == [
            "reranker"
        ] * 2
        assert server.get("/health").status == 200
        assert "only rerankers" in server.post("/embed", {"inputs": "a"}).json["error"]
        assert "--db" in server.post("/search", {"query": "a"}).json["error"]


def test_rerank_truncates_long_pairs_unless_told_not_to(server):
    body = {"query": QUERY, "texts": ["a", "long " * 300]}
    assert server.post("/rerank", body).headers["X-Forevec-Truncated-Inputs"] == "1"
    response = server.post("/rerank", body | {"truncate": False})
    assert (response.status, response.json["error"][:8]) == (422, "input 1:")


@pytest.mark.parametrize(
    ("path", "changes", "status", "message"),
    [
        ("/rerank", {"query": ""}, 400, "query"),
        ("/rerank", {"query": "a" * 20_000}, 413, "query"),
        ("/rerank", {"texts": []}, 400, "empty"),
        ("/rerank", {"texts": ["a"] * 2049}, 413, "2048"),
        ("/rerank", {"raw_score": True}, 422, "raw_scores"),
        ("/rerank", {"truncation_direction": "left"}, 422, "must be right"),
        ("/v1/rerank", {"top_n": 0}, 400, "top_n"),
        ("/v1/rerank", {"documents": [{"body": "a"}]}, 400, "text"),
        ("/v1/rerank", {"model": "index"}, 404, "not served"),
        ("/search", {"filter": "price>1"}, 422, "filter"),
        ("/search", {"k": 10**6}, 422, "k"),
        ("/search", {"where": "weight>1"}, 422, "weight"),
        ("/classify", {"inputs": []}, 400, "inputs"),
        ("/classify", {"labels": ["one"]}, 422, "label"),
        ("/classify", {"labels": list(map(str, range(257)))}, 413, "256"),
        ("/classify", {"min_confidense": 0.5}, 422, "min_confidense"),
    ],
)
def test_invalid_request_gets_its_status_and_cause(server, path, changes, status, message):
    response = server.post(path, REQUEST_BODIES[path] | changes)
    assert response.status == status, response.body
    assert message in response.json["message" if path == "/v1/rerank" else "error"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "keyword"},
        {"mode": "dense", "k": 2, "where": "price>=10"},
        {"where": {"price": ["5", "20"]}},
        {"passages": True, "path": "*.md"},
        {"instruction": INSTRUCTION},
    ],
    ids=str,
)
def test_search_returns_the_library_hits(server, index, reranker, options):
    remote = RemoteIndex(server.url)
    expected = index.search(QUERY, **options)
    assert expected
    assert remote.search(QUERY, rerank=False, **options) == expected
    assert remote.search(QUERY, **options) == index.search(QUERY, reranker=reranker, **options)


def test_search_by_row_is_not_reranked_by_default(server, index):
    row_id = index.search(QUERY)[0].id
    response = server.post("/search", {"like": row_id})
    expected_ids = [hit.id for hit in index.search(like=row_id)]
    assert [hit["id"] for hit in response.json["hits"]] == expected_ids


def test_concurrent_batches_equal_single_searches(server, index, reranker):
    remote = RemoteIndex(server.url)
    expected = [index.search(query, reranker=reranker) for query in TEXTS[:3]]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(remote.search_batch, [TEXTS[:3]] * 12)) == [expected] * 12


def test_search_sees_updates_by_another_process(server, index):
    remote = RemoteIndex(server.url)
    text = "The zebra escaped."
    remote.search(text)
    index.add([text], ids=["new"], source="zoo")
    for mode in ["keyword", "dense"]:
        assert remote.search(text, mode=mode, rerank=False)[0].id == "new"
    index.remove_source("zoo")
    assert "new" not in [hit.id for hit in remote.search(text)]


def test_retrievers_return_hits_with_citations_from_a_file_and_a_server(server, index, reranker):
    from forevec.llama_index import ForevecRetriever

    [hit] = index.search(QUERY, path="*.md", reranker=reranker)
    citation = {"source": hit.source, "heading": "Help > Parcels", "end_line": 5}
    for source, options in [(index, {"reranker": reranker}), (RemoteIndex(server.url), {})]:
        retriever = source.as_retriever(path="*.md", **options)
        for [document] in [retriever.invoke(QUERY), asyncio.run(retriever.ainvoke(QUERY))]:
            assert (document.page_content, document.metadata["score"]) == (hit.text, hit.score)
            assert document.metadata.items() >= citation.items()
        retriever = ForevecRetriever(source, path="*.md", **options)
        for [node] in [retriever.retrieve(QUERY), asyncio.run(retriever.aretrieve(QUERY))]:
            assert (node.text, node.score) == (hit.text, hit.score)
            assert node.metadata.items() >= citation.items()


def test_classify_equals_the_command_and_caches_its_labels(server, forevec, tiny_model, tmp_path):
    examples = [{"text": "My card was billed twice.", "label": "billing"}]
    (tmp_path / "examples.jsonl").write_text(json.dumps(examples[0]))
    options = ["--label=billing=charged wrongly", "--label=delivery", "--label=login", "--json"]
    options += ["-m", tiny_model, "--precision=int8", "-i", INSTRUCTION]
    options += [argument for text in TEXTS for argument in ("--text", text)]
    for fields, more_options in [
        ({}, []),
        ({"min_confidence": 1}, ["--min-confidence=1"]),
        ({"examples": examples}, ["--examples", tmp_path / "examples.jsonl"]),
    ]:
        expected = json.loads(forevec("classify", *options, *more_options).stdout)
        for row in expected:
            del row["id"]
            row["confidence"] = pytest.approx(row["confidence"], abs=1e-3)
        text_counts = []
        for _ in range(2):
            start_count = server.metric("forevec_texts_total")
            assert (
                post_json(server, "/classify", **REQUEST_BODIES["/classify"], **fields) == expected
            )
            text_counts.append(server.metric("forevec_texts_total") - start_count)
        assert text_counts[1] < text_counts[0]


def test_new_routes_obey_the_api_key_and_the_queue_limit(
    executable_path, environment, index, reranker_directory
):
    options = ["--db", index.path, "--reranker", reranker_directory, "--max-queue-tokens=10"]
    with serve(executable_path, *options, "--api-key=secret", environment=environment) as server:
        for path, body in REQUEST_BODIES.items():
            assert server.post(path, body).status == 401
            response = server.post(path, body, Authorization="Bearer secret")
            assert (response.status, b"--max-queue-tokens" in response.body) == (413, True), path
        assert RemoteIndex(server.url, "secret").search("parcel", mode="keyword", rerank=False)
        with pytest.raises(Error, match="401"):
            RemoteIndex(server.url).search("parcel")
        with pytest.raises(InputError, match="mode"):
            RemoteIndex(server.url, "secret").search("parcel", mode="fuzzy")


def test_search_is_cancelled_when_its_client_disconnects(server):
    queries = [f"{number} {TEXTS[0] * 20}" for number in range(256)]
    with server.send(format_post_request("/search", {"queries": queries})):
        wait_until(lambda: server.metric("forevec_queue_tokens") > 0)
    wait_until(lambda: server.metric('forevec_requests_total{route="/search",status="499"}') == 1)
    assert server.metric("forevec_queue_tokens") == 0


def test_search_of_an_encoder_index_rejects_an_instruction(executable_path, environment, tmp_path):
    Index(tmp_path / "encoder.db").add(TEXTS[:1])
    with serve(executable_path, "--db", tmp_path / "encoder.db", environment=environment) as server:
        response = server.post("/search", {"query": QUERY, "instruction": INSTRUCTION})
        assert (response.status, "no model for instructions" in response.json["error"]) == (
            422,
            True,
        )
        assert "--reranker" in server.post("/search", {"query": "a", "rerank": True}).json["error"]


def test_serve_rejects_a_missing_index(forevec, tmp_path):
    error = forevec("serve", "--port=0", "--db", tmp_path / "missing.db", status=2).stderr
    assert "no index at" in error
    assert not list(tmp_path.iterdir())


def test_replies_match_the_openapi_description(server):
    description = server.get("/openapi.json").json
    sentences = {"inputs": {"source_sentence": "a", "sentences": ["b"]}}
    bodies = {"/similarity": sentences, "/api/embeddings": {"prompt": "a"}} | REQUEST_BODIES

    def check(value, content):
        validate(value, content["application/json"]["schema"] | description)

    for path, operations in description["paths"].items():
        if "$ref" in operations:
            operations = description["paths"][operations["$ref"].split("/")[-1].replace("~1", "/")]
        for method, operation in operations.items():
            body = bodies.get(path, {"input": "a", "inputs": "a"})
            if method == "post":
                check(body, operation["requestBody"]["content"])
            reply = server.post(path, body) if method == "post" else server.get(path)
            content = operation["responses"]["200"]["content"]
            assert (reply.status, [reply.headers.get_content_type()]) == (200, list(content)), path
            if "application/json" in content:
                check(reply.json, content)
            failure = operation["responses"]["default"]["$ref"].split("/")[-1]
            with server.client() as client:
                rejected = client.call("PUT", path, b"")
            assert rejected.status == 405
            check(rejected.json, description["components"]["responses"][failure]["content"])
