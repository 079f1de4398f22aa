"""Assigning the user's own labels to texts."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _core
from .errors import InputError
from .options import StrPath, Texts, to_list
from .table_job import TableJobOptions, prepare_table_job


@dataclass(frozen=True)
class Classification:
    """Columns with one value for each text. An empty text has None and a confidence of 0."""

    labels: list[str | None]
    """None where the confidence is below `min_confidence`."""
    confidences: NDArray[np.float64]
    """The estimated probability that the best label is correct."""
    best_labels: list[str | None]
    """The same as `labels`, but ignores `min_confidence`."""
    second_labels: list[str | None]


def _format_value(value: object) -> str:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else str(value)


def _convert_labels(labels: Iterable[object] | None) -> dict[str, list[str]]:
    if not isinstance(labels, Mapping):
        names = [] if labels is None else [*map(_format_value, to_list(labels, "labels"))]
        return {"labels": names, "descriptions": [""] * len(names)}
    return {
        "labels": [*map(_format_value, labels)],
        "descriptions": [*map(_format_value, labels.values())],
    }


def _convert_examples(examples: Any) -> dict[str, Any]:
    if examples is None or isinstance(examples, str | os.PathLike):
        return {"examples_path": examples}
    if isinstance(examples, Mapping) or hasattr(examples, "columns"):
        columns = getattr(examples, "column_names", getattr(examples, "columns", examples))
        if not {"text", "label"} <= set(columns):
            raise InputError(f'examples needs the columns "text" and "label", not {list(columns)}')
        texts, labels = (to_list(examples[name], name) for name in ("text", "label"))
        if len(texts) != len(labels):
            raise InputError(f"examples has {len(texts)} texts, but {len(labels)} labels")
        pairs = list(zip(texts, labels, strict=True))
    else:
        pairs = list(examples)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError("examples must be (text, label) pairs, a table or a path")
    return {
        "example_texts": [_format_value(text) for text, _ in pairs],
        "example_labels": [_format_value(label) for _, label in pairs],
    }


def classify(
    texts: Texts,
    instruction: str | None = None,
    *,
    labels: Iterable[object] | Mapping[str, str | None] | None = None,
    examples: Iterable[tuple[str, object]] | StrPath | Any = None,
    min_confidence: float | None = None,
    **options: Unpack[TableJobOptions],
) -> Classification:
    """Labels each text, independently of the others. The labels answer `instruction`.

    `labels` is a list of names, or maps names to descriptions. `examples` is a list of
    (text, label) pairs, or a data frame, dict or file with the columns "text" and "label".
    `model` is an `Embedder`, or a model name to load with the other keywords. `output` lists the
    paths of tables to write, as `forevec classify` does, with `ids`.
    """
    rows = to_list(texts)
    label_keywords = _convert_labels(labels) | _convert_examples(examples)
    embedder, keywords = prepare_table_job(len(rows), **options)
    results = _core.classify(
        embedder._core,
        rows,
        instruction=instruction,
        min_confidence=min_confidence,
        **label_keywords,
        **keywords,
    )
    return Classification(
        labels=[result[0] for result in results],
        confidences=np.array([result[1] for result in results], np.float64),
        best_labels=[result[2] for result in results],
        second_labels=[result[3] for result in results],
    )
