"""Relevance scores for query-text pairs."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _core
from .errors import InputError
from .options import LoadOptions, StrPath, Texts, to_list


class RerankerOptions(LoadOptions, total=False):
    template: str | None
    max_tokens: int | None
    overflow: Literal["cut", "error"] | None


class RerankOptions(TypedDict, total=False):
    instruction: str | None
    """Defines relevance, for a decoder reranker."""
    activation: Literal["identity", "sigmoid"] | None
    """`sigmoid` gives 0 to 1. The default is the model's own, as in CrossEncoder."""
    show_progress_bar: bool | None


class RankedText(TypedDict):
    corpus_id: int
    """The index into `documents`."""
    score: float
    text: NotRequired[str]


class Reranker:
    """A cross-encoder or decoder reranker, with the methods of CrossEncoder.

    `model` is a Hugging Face id or a directory, and the keywords are the options of
    `forevec rerank`. Thread-safe and picklable.
    """

    def __init__(self, model: StrPath | None = None, **options: Unpack[RerankerOptions]) -> None:
        if model is not None and os.fspath(model) and Path(model).is_dir():
            model = Path(model).absolute()  # An unpickling process may run in another directory.
        self._core = _core.Reranker(model=model, **options)
        self._options: dict[str, Any] = {**options, "update": False}

    def predict(
        self,
        pairs: Iterable[Sequence[str]],
        *,
        batch_size: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> NDArray[np.float32]:
        """Scores each (query, text) pair. Ignores `batch_size`: batches have a token budget."""
        queries, texts = [], []
        for index, pair in enumerate(pairs):
            if isinstance(pair, str) or len(pair) != 2:
                raise TypeError(f"item {index} of pairs must be a (query, text) pair")
            queries.append(pair[0])
            texts.append(pair[1])
        return self._core.score_pairs(queries, texts, **options)

    def rank(
        self,
        query: str,
        documents: Texts,
        top_k: int | None = None,
        return_documents: bool = False,
        **options: Unpack[RerankOptions],
    ) -> list[RankedText]:
        """Returns the `top_k` best `documents`, or all of them, by descending score."""
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        texts = to_list(documents, "documents")
        hits = self._core.rerank(query, texts, **options)[:top_k]
        ranking = [RankedText(corpus_id=index, score=score) for index, score in hits]
        if return_documents:
            for entry in ranking:
                entry["text"] = texts[entry["corpus_id"]]
        return ranking

    def describe(self) -> dict[str, Any]:
        """Returns the model, its kind, activation and token limit, and the hardware."""
        return dict(json.loads(self._core.describe()))

    def __reduce__(self) -> tuple[Any, ...]:
        description = self.describe()
        model, commit = description["model"], description["commit"]
        return partial(Reranker, f"{model}@{commit}" if commit else model, **self._options), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It is immutable, and a copy would load the model again.

    def __repr__(self) -> str:
        return f"Reranker({self.describe()['model']!r})"
