"""Clusters texts by instruction-conditioned embeddings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from . import _core
from .columns import ColumnOptions, pop_column_options
from .embedder import Embedder
from .options import Options, Paths, Strings, StrPath, Texts, to_list, to_string_column


@dataclass(frozen=True)
class Subcluster:
    """A part of a cluster. Its fields are as those of `Group`."""

    name: str
    words: list[str]
    size: int
    examples: list[int]
    cohesion: float


@dataclass(frozen=True)
class Group:
    """A cluster. Its number is its index in `Grouping.groups`."""

    name: str
    words: list[str]
    """The most distinctive words of the cluster, in descending order of score."""
    size: int
    examples: list[int]
    """The indices of the most representative texts."""
    cohesion: float
    """From 0 to 1: how well its texts agree with each other."""
    is_mixed: bool
    """No single name fits its texts."""
    is_non_answer: bool
    """It holds the texts such as "n/a" and "none"."""
    is_new: bool
    """Formed from texts that fit none of the saved clusters."""
    earlier_size: int
    """Its size when the clusters were saved."""
    merged_into: int | None
    """The cluster into which the user merged this one, which then has no texts."""
    subclusters: list[Subcluster]


@dataclass(frozen=True)
class Grouping:
    """The clusters under one instruction. The arrays and `answers` have one element per text."""

    instruction: str
    groups: list[Group]
    """The largest first, and the non-answers last. New clusters follow the saved ones."""
    clusters: NDArray[np.int64]
    """An index in `groups`, or -1 for an empty text."""
    subclusters: NDArray[np.int64]
    """An index in the cluster's `subclusters`, or -1 for an empty text."""
    confidences: NDArray[np.float32]
    """The confidence, from 0 to 1, that the text belongs to its cluster."""
    second_clusters: NDArray[np.int64]
    """The second most probable cluster: an index in `groups`, or -1."""
    answers: list[list[dict[str, Any]]]
    """The model's answers, as dicts with the keys `word` and `probability`."""
    earlier_row_count: int | None
    """If saved clusters were applied, the sum of their `earlier_size`."""
    breakdown: list[dict[str, Any]]
    """The counts of `by` and `time`, as the rows of a data frame."""

    @property
    def names(self) -> list[str | None]:
        """The name of each text's cluster."""
        return [self.groups[index].name if index >= 0 else None for index in self.clusters]

    @property
    def subcluster_names(self) -> list[str | None]:
        """The name of each text's subcluster."""
        return [
            self.groups[index].subclusters[subcluster].name if index >= 0 else None
            for index, subcluster in zip(self.clusters, self.subclusters, strict=True)
        ]

    @property
    def is_new(self) -> NDArray[np.bool_]:
        """Whether each text is in a new cluster."""
        return np.isin(self.clusters, np.flatnonzero([group.is_new for group in self.groups]))


def _make_grouping(fields: tuple[Any, ...], breakdown: list[dict[str, Any]]) -> Grouping:
    instruction, groups, clusters, subclusters, confidences = fields[:5]
    second_clusters, answers, earlier_row_count = fields[5:]
    for group in groups:
        group[-1][:] = [Subcluster(*subcluster) for subcluster in group[-1]]
    return Grouping(
        instruction,
        [Group(*group) for group in groups],
        np.array(clusters, np.int64),
        np.array(subclusters, np.int64),
        np.array(confidences, np.float32),
        np.array(second_clusters, np.int64),
        [[{"word": word, "probability": value} for word, value in pairs] for pairs in answers],
        earlier_row_count,
        breakdown,
    )


class ClusterOptions(Options, ColumnOptions, total=False):
    model: StrPath | Embedder | None
    k: int | None
    seed: int | None
    clusters: StrPath | None
    save_clusters: StrPath | None
    overwrite: bool
    output: Paths | None
    title: str | None
    ids: Iterable[object] | None


@overload
def cluster(  # type: ignore[overload-overlap]  # A string is a sequence of strings.
    texts: Texts, instruction: str | None = None, **options: Unpack[ClusterOptions]
) -> Grouping: ...


@overload
def cluster(
    texts: Texts, instruction: Sequence[str], **options: Unpack[ClusterOptions]
) -> list[Grouping]: ...


def cluster(
    texts: Texts,
    instruction: Strings | None = None,
    *,
    model: StrPath | Embedder | None = None,
    k: int | None = None,
    seed: int | None = None,
    clusters: StrPath | None = None,
    save_clusters: StrPath | None = None,
    overwrite: bool = False,
    output: Paths | None = None,
    title: str | None = None,
    ids: Iterable[object] | None = None,
    show_progress_bar: bool | None = None,
    **options: Any,
) -> Grouping | list[Grouping]:
    """Clusters texts under `instruction` and names the clusters. Several instructions give a list.

    `model` is an `Embedder`, or a model name to load with the other keywords. Without `k`, the
    cluster count is chosen automatically. `output` lists the paths of reports and tables to write,
    as `forevec cluster` does, with `title`, `ids` and `columns`. `by`, `time`, `show` and `where`
    refer to `columns`; the first three also take a pandas or Polars column. A row that `where`
    removes has the cluster -1.

    `save_clusters` names a directory to save the clusters in. `clusters` names one to assign the
    texts to: it supplies the model and the instructions, and with several the result is a list.
    """
    rows = to_list(texts)
    column_options = pop_column_options(options, len(rows))
    ids = column_options["columns"].get("id") if ids is None else ids
    row_ids = to_string_column(range(1, len(rows) + 1) if ids is None else ids, "ids", len(rows))
    if isinstance(model, Embedder):
        embedder = model.with_recipe(**options)
    else:
        embedder = Embedder(model or clusters, show_progress_bar=show_progress_bar, **options)
    results = _core.cluster(
        embedder._core,
        rows,
        instruction=instruction,
        k=k,
        seed=seed,
        clusters=clusters,
        save_clusters=save_clusters,
        overwrite=overwrite,
        output=output,
        title=title or "Texts",
        ids=row_ids,
        show_progress_bar=show_progress_bar,
        **column_options,
    )
    groupings = [_make_grouping(fields, breakdown) for fields, breakdown in results]
    is_single = len(groupings) == 1 and (instruction is None or isinstance(instruction, str))
    return groupings[0] if is_single else groupings
