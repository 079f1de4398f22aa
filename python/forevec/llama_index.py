"""LlamaIndex's embedding model, retriever and reranker. Requires the `llama-index` extra."""

import asyncio
import json
from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle, TextNode

from .client import RemoteIndex
from .embedder import Embedder
from .errors import InputError
from .index import Hit, Index
from .reranker import Reranker
from .retrieval import make_metadata


class ForevecEmbedding(BaseEmbedding):
    """Embeds texts and queries, both under `instruction` if there is one."""

    instruction: str | None = None
    # Ingestion caches hash a transformation's fields, so these must identify the embedder.
    cache_key: str
    _embedder: Embedder = PrivateAttr()

    def __init__(
        self, embedder: Embedder | None = None, instruction: str | None = None, **fields: Any
    ) -> None:
        embedder = embedder or Embedder()
        defaults = {"model_name": embedder.describe()["model"], "embed_batch_size": 2048}
        super().__init__(
            instruction=instruction, cache_key=embedder._get_cache_key(), **defaults | fields
        )
        self._embedder = embedder

    @classmethod
    def class_name(cls) -> str:
        return "ForevecEmbedding"

    def _get_query_embedding(self, query: str) -> list[float]:
        return list(self._embedder.encode_query(query, instruction=self.instruction).tolist())

    def _get_text_embedding(self, text: str) -> list[float]:
        return self._get_text_embeddings([text])[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return list(self._embedder.encode_document(texts, instruction=self.instruction).tolist())

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return await asyncio.to_thread(self._get_query_embedding, query)

    async def _aget_text_embedding(self, text: str) -> list[float]:
        return await asyncio.to_thread(self._get_text_embedding, text)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        return await asyncio.to_thread(self._get_text_embeddings, texts)


class ForevecRetriever(BaseRetriever):
    """Calls the `search` of an index with these keywords."""

    def __init__(self, index: Index | RemoteIndex, **search_options: Any) -> None:
        super().__init__()
        self._index = index
        self._search_options = search_options

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self._index.search(query_bundle.query_str, **self._search_options)
        return [NodeWithScore(node=_make_node(hit), score=hit.score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


def _make_node(hit: Hit) -> TextNode:
    metadata = make_metadata(hit)
    # LlamaIndex merges nodes by a hash of their metadata, so it must not depend on the query.
    if "relevance" not in hit.columns:
        metadata.pop("relevance", None)
    return TextNode(
        id_=json.dumps([hit.source, hit.id, hit.passage]),
        text=hit.text,
        metadata={"id": hit.id} | metadata,
        excluded_embed_metadata_keys=["id", *metadata.keys() - {"heading"}],
    )


class ForevecRerank(BaseNodePostprocessor):
    """Keeps the best `top_n` nodes, with scores from 0 to 1."""

    top_n: int | None = 3
    instruction: str | None = None
    _reranker: Reranker = PrivateAttr()

    def __init__(self, reranker: Reranker | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self._reranker = reranker or Reranker()

    @classmethod
    def class_name(cls) -> str:
        return "ForevecRerank"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("reranking needs a query: pass query_str or query_bundle")
        ranking = self._reranker.rank(
            query_bundle.query_str,
            [node.get_content(MetadataMode.EMBED) for node in nodes],
            self.top_n,
            instruction=self.instruction,
            activation="sigmoid",
        )
        return [
            NodeWithScore(node=nodes[entry["corpus_id"]].node, score=entry["score"])
            for entry in ranking
        ]
