"""Keyword, dense and aspect search in one SQLite file."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from . import _core
from .options import (
    LoadOptions,
    Options,
    Paths,
    Strings,
    StrPath,
    TableOptions,
    Texts,
    to_list,
    to_string_column,
)
from .reranker import Reranker

if TYPE_CHECKING:
    from .langchain import ForevecRetriever


@dataclass(frozen=True)
class Hit:
    id: str
    source: str
    score: float
    """Orders the hits of one query."""
    text: str
    """The passage, or the row's best one."""
    passage: int
    """The zero-based index of that passage in the row."""
    columns: dict[str, str]
    """A file's repeated column "Labels" is "Labels", "Labels.1" and so on."""
    relevance: float | None = None
    """Comparable between queries: the reranker's score, or else the cosine with the query."""
    heading: str | None = None
    """The path of headings, as in "Install > Linux". None if the row is not a document."""
    start_line: int | None = None
    """In the document, from 1."""
    end_line: int | None = None
    """Inclusive."""


@dataclass(frozen=True)
class SourceChanges:
    """Row counts of the changes that one call made to one source."""

    source: str
    moved_from: str | None
    """The previous source name, if its file or the index moved."""
    added: int
    changed: int
    unchanged: int
    removed: int


@dataclass(frozen=True)
class IndexSummary:
    """Row counts of the changes that one call made."""

    added: int
    changed: int
    unchanged: int
    removed: int
    empty: int
    embedded_passages: int
    sources: tuple[SourceChanges, ...] = field(default=(), repr=False, compare=False)
    """The sources that changed or moved."""
    requires_force: tuple[str, ...] = field(default=(), compare=False)
    """A description of each loss that requires `force`."""


def _make_summary(values: tuple[Any, ...]) -> IndexSummary:
    *counts, sources, requires_force = values
    changes = tuple(SourceChanges(*source) for source in sources)
    return replace(IndexSummary(*counts), sources=changes, requires_force=tuple(requires_force))


class AddOptions(TypedDict, total=False):
    instruction: Strings | None
    passage_tokens: int | None
    force: bool
    dry_run: bool
    show_progress_bar: bool | None


class AddFilesOptions(AddOptions, TableOptions, total=False):
    column: Strings | None
    id_column: str | None
    keep_missing: bool
    include: Strings | None
    exclude: Strings | None
    reset_options: bool
    source: str | None


class SearchOptions(TypedDict, total=False):
    k: int | None
    mode: Literal["hybrid", "dense", "keyword"] | None
    instruction: str | None
    query_instruction: str | None
    like: str | None
    like_source: str | None
    where: Mapping[str, Strings] | Strings | None
    date_order: Literal["dmy", "mdy"] | None
    path: Strings | None
    passages: bool
    reranker: Reranker | StrPath | None
    min_score: float | None
    candidates: int | None
    show_progress_bar: bool | None


def _make_hit_lists(
    results: list[tuple[list[Any], int]], options: SearchOptions
) -> list[list[Hit]]:
    if any(reranked_count for _, reranked_count in results):
        warnings.warn(
            f"{options.get('instruction')!r} is not indexed, so it only reranks the best "
            "candidates. Give it to `add` to search every row by it",
            stacklevel=3,
        )
    return [[Hit(*hit) for hit in hits] for hits, _ in results]


class Index:
    """The file of `forevec index` and `forevec search`. Threads and processes may share it.

    The first `add` creates the file, with `model` and `Embedder`'s keywords. After that, the index
    uses the stored model and recipe, and rejects conflicting options. The file is open only during
    a call. The default model is an encoder, and the default `instruction_model`, which embeds the
    aspects, is then an LLM.
    """

    def __init__(
        self,
        path: StrPath,
        model: StrPath | None = None,
        *,
        instruction_model: StrPath | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.path = Path(path).absolute()
        self._options: dict[str, Any] = {
            "model": model,
            "instruction_model": instruction_model,
            **options,
        }
        self._core = _core.Index(path=self.path, **self._options)
        self._rerankers: dict[str, Reranker] = {}

    def add(
        self,
        texts: Texts,
        ids: Iterable[object] | None = None,
        columns: Mapping[str, Iterable[object]] | None = None,
        *,
        source: str | None = None,
        document_format: Literal["text", "markdown", "html"] | None = None,
        **options: Unpack[AddOptions],
    ) -> IndexSummary:
        """Embeds the texts that are new or changed. Each `instruction` adds an aspect.

        A row is identified by its source and its id, which defaults to a digest of its content.
        `columns` has a value for each text under each name, as a DataFrame does. Ids and values
        are kept as strings. Replacing most of a source's texts raises unless `force` is set, and
        `dry_run` returns the summary without changing the index. With `document_format` the texts
        are documents: their passages follow their structure, and have headings and line numbers.
        """
        rows = to_list(texts)
        row_ids = [""] * len(rows) if ids is None else to_string_column(ids, "ids", len(rows))
        input_columns = {} if columns is None else columns
        table = {
            name: to_string_column(values, name, len(rows))
            for name, values in input_columns.items()
        }
        cells = [{name: table[name][row] for name in table} for row in range(len(rows))]
        summary = self._core.add(
            rows, row_ids, cells, source=source, document_format=document_format, **options
        )
        return _make_summary(summary)

    def add_files(self, paths: Paths, **options: Unpack[AddFilesOptions]) -> IndexSummary:
        """Indexes files and directories as `forevec index` does, and removes rows no longer in
        them.

        An omitted reader option defaults to the value stored in the index. `force` and `dry_run`
        are as for `add`, and `source` is the source name for rows read from pipes.
        """
        return _make_summary(self._core.add_files(paths=paths, **options))

    def remove(self, ids: Strings, source: str | None = None, *, dry_run: bool = False) -> int:
        """Atomically removes the rows with `ids`. Returns the number of removed rows."""
        return self._core.remove(ids=ids, source=source, dry_run=dry_run)

    def remove_source(self, source: StrPath, *, dry_run: bool = False) -> int:
        """Removes all rows of `source`. Returns the number of removed rows."""
        return self._core.remove_source(source, dry_run)

    def search(self, query: str | None = None, **options: Unpack[SearchOptions]) -> list[Hit]:
        """Returns the best `k` rows, or passages if `passages` is set, for `query` or row `like`.

        `instruction` searches by that aspect. `where` is an expression such as "price<10", a list
        of them, or a mapping from column to value or values; `path` has globs for the source.
        `reranker` reorders the best `candidates`, and `min_score` applies to `Hit.relevance`.
        """
        results = self._core.search(query=query, **self._resolve_reranker(options))
        return _make_hit_lists([results], options)[0]

    def search_batch(self, queries: Texts, **options: Unpack[SearchOptions]) -> list[list[Hit]]:
        """Returns the result of `search` for each query, from one embedding batch and one scan."""
        texts = to_list(queries, "queries")
        results = self._core.search_batch(texts, **self._resolve_reranker(options))
        return _make_hit_lists(results, options)

    def _resolve_reranker(self, options: SearchOptions) -> dict[str, Any]:
        """Returns `options` with the native reranker. Caches a reranker that is given by name."""
        reranker = options.get("reranker")
        if reranker is not None and not isinstance(reranker, Reranker):
            name = os.fspath(reranker)
            if name not in self._rerankers:
                load_options: dict[str, Any] = {
                    key: value
                    for key, value in self._options.items()
                    if key in LoadOptions.__optional_keys__
                }
                self._rerankers[name] = Reranker(name, **load_options)
            reranker = self._rerankers[name]
        return {**options, "reranker": None if reranker is None else reranker._core}

    def as_retriever(self, **options: Unpack[SearchOptions]) -> ForevecRetriever:
        """Returns a LangChain retriever that calls `search` with `options`."""
        from .langchain import ForevecRetriever

        return ForevecRetriever(index=self, search_kwargs=dict(options))

    def export_parquet(self, output: StrPath, *, show_progress_bar: bool = True) -> None:
        """Writes a record for each passage and aspect, with its text and vector."""
        self._core.export_parquet(output=output, show_progress_bar=show_progress_bar)

    def describe(self) -> dict[str, Any]:
        """Returns the format, model, fingerprint, dimensions, aspects and row counts."""
        return dict(json.loads(self._core.describe()))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Index, self.path, **self._options), ()

    def __repr__(self) -> str:
        return f"Index({str(self.path)!r})"
