"""Finding texts that repeat an earlier one."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from . import _core
from .options import Texts, to_list
from .table_job import TableJobOptions, prepare_table_job


@dataclass(frozen=True)
class Deduplication:
    duplicate_of: NDArray[np.int64]
    """For each text, the index of the kept text that it repeats, or -1 if it is kept."""
    similarities: NDArray[np.float64]
    """The cosine to that text, or NaN."""
    threshold: float

    @property
    def is_kept(self) -> NDArray[np.bool_]:
        """A mask that selects the unique rows."""
        return self.duplicate_of < 0


def dedupe(
    texts: Texts,
    instruction: str | None = None,
    *,
    threshold: float | None = None,
    keep_duplicates: bool = False,
    **options: Unpack[TableJobOptions],
) -> Deduplication:
    """Finds near-duplicates. Without `threshold`, a cosine, one is calibrated for the model.

    `model` is an `Embedder`, or a model name to load with the other keywords; the default is that
    of `forevec dedupe`. `output` lists the paths of tables to write, with `ids`: the unique rows,
    or with `keep_duplicates` all rows.
    """
    rows = to_list(texts)
    if options.get("model") is None:
        options["model"] = _core.default_dedupe_model
    embedder, keywords = prepare_table_job(len(rows), **options)
    originals, similarities, used_threshold = _core.dedupe(
        embedder._core,
        rows,
        instruction=instruction,
        threshold=threshold,
        keep_duplicates=keep_duplicates,
        **keywords,
    )
    return Deduplication(
        np.array(originals, np.int64), np.array(similarities, np.float64), used_threshold
    )
