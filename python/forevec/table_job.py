"""Arguments common to `classify` and `dedupe`."""

from collections.abc import Iterable
from typing import Any

from .embedder import Embedder
from .options import Options, Paths, StrPath, to_string_column


class TableJobOptions(Options, total=False):
    model: StrPath | Embedder | None
    output: Paths | None
    ids: Iterable[object] | None


def prepare_table_job(
    row_count: int,
    model: StrPath | Embedder | None = None,
    output: Paths | None = None,
    ids: Iterable[object] | None = None,
    show_progress_bar: bool | None = None,
    **options: Any,
) -> tuple[Embedder, dict[str, Any]]:
    """Returns the embedder, and the remaining keywords for the extension module."""
    keywords = {
        "output": output,
        "ids": to_string_column(range(1, row_count + 1) if ids is None else ids, "ids", row_count),
        "show_progress_bar": show_progress_bar,
    }
    if isinstance(model, Embedder):
        return model.with_recipe(**options), keywords
    return Embedder(model, show_progress_bar=show_progress_bar, **options), keywords
