"""Evaluation and tuning of recipes."""

import json
from collections.abc import Mapping
from typing import Any, Unpack

from . import _core
from .options import LoadOptions, Paths, RecipeOverrides, Strings, StrPath, TableOptions


class ScoringOptions(RecipeOverrides, LoadOptions, TableOptions, total=False):
    split: str | None
    limit: int | None
    aspects: Mapping[str, str] | None
    column: Strings | None
    label_column: str | None


def evaluate(
    tasks: Paths,
    model: StrPath | None = None,
    *,
    method: Strings | None = None,
    template: str | None = None,
    instruction: Strings | None = None,
    **options: Unpack[ScoringOptions],
) -> list[dict[str, Any]]:
    """Scores each method and instruction on each task, as `forevec eval --json` does.

    A task is a directory or a table. `aspects` maps each label to an instruction. A result has
    the keys `task`, `method`, `metric`, `score` and `scores`.
    """
    json_text = _core.evaluate(
        tasks=tasks,
        model=model,
        method=method,
        template=template,
        instruction=instruction,
        **options,
    )
    return list(json.loads(json_text))


def tune(
    data: StrPath,
    output: StrPath,
    model: StrPath | None = None,
    *,
    method: str | None = None,
    template: str | None = None,
    try_templates: Strings | None = None,
    instruction: str | None = None,
    fast: bool = False,
    overwrite: bool = False,
    **options: Unpack[ScoringOptions],
) -> dict[str, Any]:
    """Fits a recipe to a task and returns the report of `forevec tune --json`.

    Saves the embedder in the directory `output`, which `Embedder` accepts as `model`.
    `try_templates` corresponds to `--try`.
    """
    json_text = _core.tune(
        data=data,
        output=output,
        model=model,
        method=method,
        template=template,
        try_templates=try_templates,
        instruction=instruction,
        fast=fast,
        overwrite=overwrite,
        **options,
    )
    return dict(json.loads(json_text))
