"""The columns that `cluster` filters on, breaks down by and shows."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from .errors import InputError
from .options import Strings, StrPath, to_string_column

Columns = Mapping[str, Iterable[object]] | Any
"""A dict of columns, or a pandas or Polars data frame."""
ColumnSelection = Strings | Any
"""A name in `columns`, a pandas or Polars column that has a name, or a list of those."""


class ColumnOptions(TypedDict, total=False):
    columns: Columns | None
    by: ColumnSelection | None
    time: ColumnSelection | None
    period: Literal["day", "week", "month", "quarter", "year"] | None
    where: Strings | None
    date_order: Literal["dmy", "mdy"] | None
    show: ColumnSelection | None
    breakdown: StrPath | None


def pop_column_options(options: dict[str, Any], row_count: int) -> dict[str, Any]:
    """Moves the `ColumnOptions` out of `options`, into keywords for the extension module."""
    keywords = {name: options.pop(name, None) for name in ColumnOptions.__optional_keys__}
    frame = {} if keywords["columns"] is None else keywords["columns"]
    table = {
        str(name): to_string_column(frame[name], str(name), row_count)
        for name in getattr(frame, "columns", frame)
    }

    def get_column_name(keyword: str, column: Any) -> str:
        if isinstance(column, str):
            return column
        if not hasattr(column, "name"):
            raise TypeError(f"{keyword} takes a name in `columns`, or a pandas or Polars column")
        name = str(column.name or keyword)
        cells = to_string_column(column, keyword, row_count)
        if table.setdefault(name, cells) != cells:
            raise InputError(f"{keyword} is named {name!r}, as is another column; rename one")
        return name

    for keyword in ("by", "time", "show"):
        selection = keywords[keyword]
        if isinstance(selection, list | tuple):
            keywords[keyword] = [get_column_name(keyword, column) for column in selection]
        elif selection is not None:
            keywords[keyword] = get_column_name(keyword, selection)
    return keywords | {"columns": table}
