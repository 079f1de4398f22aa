"""Argument types. Keyword arguments mirror the command-line options; None selects the default."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from .errors import InputError

StrPath = str | os.PathLike[str]
Paths = StrPath | Sequence[StrPath]
Strings = str | Sequence[str]
Texts = Iterable[Any]
"""A list or other iterable of strings, or a column of NumPy, pandas, Polars or Arrow."""


class RecipeOverrides(TypedDict, total=False):
    site: str | None
    positions: str | None
    layers: str | int | Sequence[int] | None
    overflow: str | None
    max_tokens: int | None
    dimensions: int | None


class LoadOptions(TypedDict, total=False):
    precision: Literal["int8", "bf16", "f32"] | None
    device: str | None
    threads: int | None
    update: bool
    show_progress_bar: bool | None


class Recipe(RecipeOverrides, total=False):
    method: str | None
    template: str | None


class Options(Recipe, LoadOptions, total=False):
    pass


class TableOptions(TypedDict, total=False):
    """Options of the table reader."""

    format: str | None
    encoding: str | None
    sheet: str | None
    no_header: bool


def to_list(values: Iterable[Any], name: str = "texts") -> list[Any]:
    """Converts a column to a list of Python objects, with None for missing values."""
    # Iterating over these types would yield characters, keys, column names or an arbitrary order.
    if isinstance(values, str | bytes | Mapping | set) or len(getattr(values, "shape", [0])) != 1:
        raise TypeError(f"{name} must be a list or one column, not this {type(values).__name__}")
    column: Any = values
    if hasattr(column, "to_pylist"):
        return list(column.to_pylist())
    if hasattr(column, "isna"):
        return list(column.to_numpy(dtype=object, na_value=None))
    return list(column)


def to_string_column(values: Iterable[object], name: str, text_count: int) -> list[str]:
    """Converts `values` to exactly `text_count` strings; None becomes an empty string."""
    cells = ["" if value is None else str(value) for value in to_list(values, name)]
    if len(cells) != text_count:
        raise InputError(f"there are {text_count} texts, but {name} has {len(cells)} values")
    return cells
