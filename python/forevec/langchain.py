"""LangChain's embeddings, retriever and reranker. Requires the `langchain` extra."""

import asyncio
from collections.abc import Sequence
from typing import Any

from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict, Field, InstanceOf

from .client import RemoteIndex
from .embedder import Embedder
from .index import Index
from .reranker import Reranker
from .retrieval import make_metadata


class ForevecEmbeddings(Embeddings):
    """Embeds documents and queries, both under `instruction` if there is one."""

    def __init__(self, embedder: Embedder | None = None, instruction: str | None = None) -> None:
        self.embedder = embedder or Embedder()
        self.instruction = instruction

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self.embedder.encode_document(texts, instruction=self.instruction).tolist())

    def embed_query(self, text: str) -> list[float]:
        return list(self.embedder.encode_query(text, instruction=self.instruction).tolist())


class ForevecRetriever(BaseRetriever):
    """Returned by `as_retriever`. Forwards the keywords of `invoke` to the index's `search`."""

    index: Index | InstanceOf[RemoteIndex]
    search_kwargs: dict[str, Any] = Field(default_factory=dict)

    def _get_relevant_documents(
        self, query: str, *, run_manager: object, **keywords: Any
    ) -> list[Document]:
        return [
            Document(hit.text, id=hit.id, metadata=make_metadata(hit) | {"score": hit.score})
            for hit in self.index.search(query, **self.search_kwargs | keywords)
        ]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: object, **keywords: Any
    ) -> list[Document]:
        search = self._get_relevant_documents
        return await asyncio.to_thread(search, query, run_manager=run_manager, **keywords)


class ForevecRerank(BaseDocumentCompressor):
    """Keeps the best `top_n` documents, each with a `relevance_score` from 0 to 1."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    reranker: Reranker = Field(default_factory=Reranker)
    top_n: int | None = 3
    instruction: str | None = None

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: object = None
    ) -> list[Document]:
        texts = [document.page_content for document in documents]
        ranked_documents = []
        for entry in self.reranker.rank(
            query, texts, self.top_n, instruction=self.instruction, activation="sigmoid"
        ):
            document = documents[entry["corpus_id"]]
            metadata = document.metadata | {"relevance_score": entry["score"]}
            ranked_documents.append(document.model_copy(update={"metadata": metadata}))
        return ranked_documents
