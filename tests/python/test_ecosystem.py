"""The package's integrations, tested against the real libraries."""

import asyncio
import json
import pickle

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from forevec import Embedder, InputError

TEXTS = ["The parcel never came.", "The food was cold.", "I was charged twice."]
INSTRUCTION = "What went wrong?"


@pytest.fixture(scope="module")
def embedder(tiny_model, tmp_path_factory):
    """An embedder with different query and document templates."""
    recipe = Embedder(tiny_model).describe()["recipe"]
    recipe["queries"] = {"plain": ["Q: {text}"], "instructed": ["Q: {text} {instruction}"]}
    directory = tmp_path_factory.mktemp("asymmetric")
    (directory / "forevec.json").write_text(json.dumps(recipe))
    return Embedder(directory, precision="int8", threads=1)


def test_langchain_vector_store_scores_match_embedder(embedder):
    from langchain_core.vectorstores import InMemoryVectorStore

    from forevec.langchain import ForevecEmbeddings

    store = InMemoryVectorStore.from_texts(TEXTS, ForevecEmbeddings(embedder, INSTRUCTION))
    expected = embedder.encode(TEXTS, INSTRUCTION) @ embedder.encode_query("late", INSTRUCTION)
    hits = asyncio.run(store.asimilarity_search_with_score("late", k=3))
    scores = {document.page_content: score for document, score in hits}
    np.testing.assert_allclose([scores[text] for text in TEXTS], expected, atol=1e-6)


def test_llama_index_retriever_scores_match_embedder(embedder):
    from llama_index.core import VectorStoreIndex
    from llama_index.core.schema import TextNode

    from forevec.llama_index import ForevecEmbedding

    model = pickle.loads(pickle.dumps(ForevecEmbedding(embedder, INSTRUCTION)))
    index = VectorStoreIndex([TextNode(text=text) for text in TEXTS], embed_model=model)
    retriever = index.as_retriever(similarity_top_k=3)
    expected = embedder.encode(TEXTS, INSTRUCTION) @ embedder.encode_query("late", INSTRUCTION)
    for hits in (retriever.retrieve("late"), asyncio.run(retriever.aretrieve("late"))):
        scores = {hit.text: hit.score for hit in hits}
        np.testing.assert_allclose([scores[text] for text in TEXTS], expected, atol=1e-6)


def test_llama_index_cache_key_depends_on_settings(embedder):
    from llama_index.core.ingestion.pipeline import get_transformation_hash

    from forevec.llama_index import ForevecEmbedding

    modified_embedders = [embedder.with_recipe(layers=0), embedder.with_recipe(max_tokens=100)]
    models = [
        ForevecEmbedding(embedder, INSTRUCTION),
        *map(ForevecEmbedding, [embedder, *modified_embedders]),
    ]
    assert len({get_transformation_hash([], model) for model in models}) == 4


def test_mteb_applies_query_instruction_once(embedder, tmp_path):
    import mteb
    from mteb.mocks.mock_tasks import MockInstructionRetrieval

    from forevec.mteb import MtebEncoder

    task = MockInstructionRetrieval()
    task.load_data()
    data = task.dataset["default"]["test"]
    queries, corpus = data["queries"].to_list(), data["corpus"].to_list()
    encoder = MtebEncoder(embedder, {"document": INSTRUCTION})
    mteb.evaluate(encoder, task, cache=None, prediction_folder=tmp_path, co2_tracker=False)

    [file] = tmp_path.iterdir()
    predictions = json.loads(file.read_text())["default"]["test"]
    documents = embedder.encode([f"{row['title']} {row['text']}" for row in corpus], INSTRUCTION)
    for query in queries:
        expected = documents @ embedder.encode_query(query["text"], query["instruction"])
        scores = [predictions[query["id"]][row["id"]] for row in corpus]
        np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_mteb_revision_depends_on_settings(embedder):
    from forevec.mteb import MtebEncoder

    encoders = [
        MtebEncoder(embedder),
        MtebEncoder(embedder, {"STS": INSTRUCTION}),
        MtebEncoder(embedder.with_recipe(layers=0)),
        MtebEncoder(embedder.with_recipe(max_tokens=100)),
    ]
    revisions = [encoder.mteb_model_meta.revision for encoder in encoders]
    assert len(set(revisions)) == 4
    assert embedder.fingerprint in revisions[0]


@pytest.fixture
def ray(monkeypatch, tmp_path_factory):
    """A cluster on the loopback interface, which contacts nothing else."""
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray queries cloud metadata services even with usage stats disabled.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**28)
    yield ray
    ray.shutdown()


def find_ray_workers():
    child_processes = set(psutil.Process().children(recursive=True))
    return {
        process for process in psutil.process_iter(["name"]) if "MapW" in process.info["name"]
    } & child_processes


def test_ray_vectors_match_after_worker_is_killed(embedder, ray, tmp_path):
    from forevec.ray import embed

    texts = [f"{number} {TEXTS[number % 3] * 5}" for number in range(4800)]
    texts[7] = None
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), tmp_path / "rows.parquet")
    dataset = ray.data.read_parquet(str(tmp_path))
    with pytest.raises(InputError, match="no column 'body'"):
        embed(dataset, embedder, workers=2, column="body")

    tables, workers = [], set()
    embedded_dataset = embed(
        dataset, embedder, [INSTRUCTION, "Who?"], workers=2, threads=1, batch_size=200
    )
    for table in embedded_dataset.iter_batches(
        batch_size=None, batch_format="pyarrow", prefetch_batches=0
    ):
        workers |= find_ray_workers()
        if not tables:
            min(workers, key=psutil.Process.create_time).kill()
        tables.append(table)
    assert len(workers) >= 2
    assert len(tables) > 8

    table = pa.concat_tables(tables).sort_by("id")
    assert table["text"].to_pylist() == texts
    vectors = table["embedding"].to_pylist()
    assert vectors.pop(7) is None
    expected = embedder.encode(texts[:7] + texts[8:], [INSTRUCTION, "Who?"])
    np.testing.assert_array_equal(np.array(vectors, np.float32), expected)
