"""The `Embedder` class, which encodes texts as vectors."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from .errors import InputError
from .options import Options, Recipe, Strings, StrPath, Texts, to_list

if TYPE_CHECKING:
    import torch

Vectors = NDArray[np.float32]


class TruncationWarning(UserWarning):
    """`count` texts exceeded `max_tokens` and were truncated."""

    def __init__(self, count: int, max_tokens: int) -> None:
        super().__init__(count, max_tokens)
        self.count = count
        self.max_tokens = max_tokens

    def __str__(self) -> str:
        return (
            f"truncated {self.count} of the texts to max_tokens={self.max_tokens}; pass "
            'overflow="split" to embed all of each, or overflow="cut-tokens" to silence this'
        )


class EncodeOptions(TypedDict, total=False):
    """The sentence-transformers keyword arguments that `Embedder.encode` accepts."""

    prompt: str | None
    prompt_name: str | None
    batch_size: int
    show_progress_bar: bool | None
    normalize_embeddings: bool
    truncate_dim: int | None
    convert_to_numpy: bool


@dataclass(frozen=True)
class EmbedderConfig:
    """The picklable arguments that recreate an embedder in another process."""

    options: Mapping[str, Any]
    changes: tuple[Recipe, ...] = ()
    fingerprint: str = ""

    def load(self, **device_options: Any) -> Embedder:
        embedder = Embedder(**{**self.options, **device_options})
        for overrides in self.changes:
            embedder = embedder.with_recipe(**overrides)
        if embedder.fingerprint != self.fingerprint:
            raise InputError(
                f"the model {self.options['model']} is no longer the one that this embedder was "
                "made with, and would give other vectors: make a new Embedder"
            )
        return embedder


Blueprint = EmbedderConfig  # Pickles from earlier versions refer to this name.


def _reject_positional_prompt_name[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """The argument after the texts is `prompt_name` in sentence-transformers, not `instruction`."""

    @functools.wraps(method)
    def checked_method(*arguments: P.args, **keywords: P.kwargs) -> R:
        positional_arguments: list[object] = list(arguments)
        match positional_arguments:
            case [Embedder() as self, _, str(name)] if name in self._core.get_prompt_names():
                raise InputError(
                    f"{name!r} is the name of one of this model's prompts: pass "
                    f"prompt_name={name!r} to use that prompt, or instruction={name!r} to use the "
                    "word as an instruction"
                )
        return method(*arguments, **keywords)

    return checked_method


class Embedder:
    """Encodes texts as vectors. Thread-safe and picklable.

    `model` is a Hugging Face id (optionally `name@revision`), a model directory or a saved
    embedder. `options` are the command-line options: `method`, `template`, `site`, `positions`,
    `layers`, `dimensions`, `max_tokens`, `overflow`, `precision`, `device`, `threads` and
    `update`.
    """

    def __init__(self, model: StrPath | None = None, **options: Unpack[Options]) -> None:
        if model is not None and os.fspath(model) and Path(model).is_dir():
            model = Path(model).absolute()  # Workers may have another working directory.
        self._core = _core.Embedder(model=model, **options)
        self._config = EmbedderConfig({**options, "model": model, "update": False})

    def with_recipe(self, **changes: Unpack[Recipe]) -> Self:
        """Returns an embedder with `changes` applied to the recipe. Shares the loaded model."""
        derived_embedder = object.__new__(type(self))
        derived_embedder._core = self._core.with_recipe(**changes)
        derived_embedder._config = replace(self._config, changes=(*self._config.changes, changes))
        return derived_embedder

    @overload
    def encode(
        self,
        texts: str | Texts,
        instruction: Strings | None = None,
        *,
        convert_to_tensor: Literal[False] = False,
        **keywords: Unpack[EncodeOptions],
    ) -> Vectors: ...

    @overload
    def encode(
        self,
        texts: str | Texts,
        instruction: Strings | None = None,
        *,
        convert_to_tensor: Literal[True],
        **keywords: Unpack[EncodeOptions],
    ) -> torch.Tensor: ...

    @_reject_positional_prompt_name
    def encode(
        self, texts: str | Texts, instruction: Strings | None = None, **keywords: Any
    ) -> Any:
        """Returns L2-normalized float32 vectors of shape (texts, dimensions).

        A list of instructions returns (texts, instructions, dimensions) and computes each text's
        tokens once. A single string as `texts` drops the first axis. An empty or missing text
        gives a zero vector. A sentence-transformers model uses only its default prompt, if any.

        As in sentence-transformers, `prompt` is prepended to each text, `prompt_name` selects
        one of the model's prompts, `truncate_dim` reduces the dimensions,
        `normalize_embeddings=False` skips normalization, and `convert_to_tensor=True` returns
        PyTorch tensors. `batch_size` is ignored, because batches are packed by token count.
        """
        return self._encode(texts, instruction, role="unspecified", **keywords)

    @_reject_positional_prompt_name
    def encode_document(
        self, texts: str | Texts, instruction: Strings | None = None, **keywords: Any
    ) -> Any:
        """Like `encode`, with the recipe's document template."""
        return self._encode(texts, instruction, role="document", **keywords)

    @_reject_positional_prompt_name
    def encode_query(
        self, texts: str | Texts, instruction: Strings | None = None, **keywords: Any
    ) -> Any:
        """Like `encode`, with the recipe's query template."""
        return self._encode(texts, instruction, role="query", **keywords)

    def _encode(
        self,
        texts: str | Texts,
        instruction: Strings | None,
        *,
        role: str,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate_dim: int | None = None,
        convert_to_tensor: bool = False,
        convert_to_numpy: bool = True,
        batch_size: int | None = None,
        **keywords: Any,
    ) -> Any:
        rows = _to_text_list(texts)
        template = None
        if prompt is None and prompt_name in ("query", "document"):
            role = prompt_name
        elif prompt is None:
            template = prompt_name
        elif self._core.method() == "published":  # `prompt` replaces the model's prompt.
            template = _make_prompt_template(prompt)
        else:
            rows = [prompt + row if isinstance(row, str) and row else row for row in rows]

        core = self._core
        if template is not None or truncate_dim is not None:
            core = core.with_recipe(template=template, dimensions=truncate_dim)
        vectors, truncated_count = core.embed(
            rows, instruction=_validate_instruction(instruction), role=role, **keywords
        )
        self._warn_of_truncation(truncated_count)
        vectors = vectors[_get_axis_indices(texts, instruction)]
        return _to_tensor(vectors) if convert_to_tensor else vectors

    def _warn_of_truncation(self, count: int) -> None:
        """Warns only if truncation is the recipe's default, not the caller's `overflow`."""
        settings = self._config.options, *self._config.changes
        if count and not any(setting.get("overflow") for setting in settings):
            warning = TruncationWarning(count, self.describe()["recipe"]["max_tokens"])
            warnings.warn(warning, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))

    def readouts(
        self,
        texts: str | Texts,
        instruction: Strings | None = None,
        *,
        site: str | None = None,
        positions: str | None = None,
        query: bool = False,
        show_progress_bar: bool = False,
    ) -> Vectors:
        """Returns every layer's pooled vector from one forward pass, as (texts, layers, width).

        `site` and `positions` default to the recipe's. The vectors are not normalized, and no
        fitted layer is applied. The leading axes depend on the arguments as in `encode`.
        """
        vectors, truncated_count = self._core.readouts(
            _to_text_list(texts),
            instruction=_validate_instruction(instruction),
            site=site,
            positions=positions,
            role="query" if query else "unspecified",
            show_progress_bar=show_progress_bar,
        )
        self._warn_of_truncation(truncated_count)
        return vectors[_get_axis_indices(texts, instruction)]

    @staticmethod
    def similarity(first: ArrayLike, second: ArrayLike) -> Any:
        """Returns the cosine similarity matrix, as a tensor if `first` is a tensor."""
        return _match_array_type(first, _l2_normalize(first) @ _l2_normalize(second).T)

    @staticmethod
    def similarity_pairwise(first: ArrayLike, second: ArrayLike) -> Any:
        """Returns row-wise cosine similarities, as a tensor if `first` is a tensor."""
        return _match_array_type(first, (_l2_normalize(first) * _l2_normalize(second)).sum(axis=-1))

    def encode_with_answers(
        self,
        texts: str | Texts,
        instruction: Strings | None = None,
        answers: int = 3,
        *,
        show_progress_bar: bool = False,
    ) -> tuple[Vectors, list[Any]]:
        """Returns the vectors of `encode_document` and the most probable answer words for each.

        Each vector has a list of up to `answers` dicts with the keys `word` and `probability`.
        These lists are nested like the leading axes of the vectors.
        """
        vectors, pair_lists = _core.embed_with_answers(
            self._core,
            _to_text_list(texts),
            instruction=_validate_instruction(instruction),
            answers=answers,
            show_progress_bar=show_progress_bar,
        )
        words = np.empty(vectors.shape[:2], dtype=object)
        for index, pairs in enumerate(pair_lists):
            words.flat[index] = [{"word": word, "probability": value} for word, value in pairs]
        axes = _get_axis_indices(texts, instruction)
        selected_words = words[axes]
        return vectors[axes], selected_words if isinstance(
            selected_words, list
        ) else selected_words.tolist()

    @property
    def dimensions(self) -> int:
        return self._core.dimensions()

    def get_sentence_embedding_dimension(self) -> int:
        return self.dimensions

    get_embedding_dimension = get_sentence_embedding_dimension

    @property
    def fingerprint(self) -> str:
        """Equal for two embedders only if their vectors are comparable."""
        return self._core.fingerprint()

    def describe(self) -> dict[str, Any]:
        """Returns the model, recipe, fingerprint and hardware, like `forevec info --json`."""
        return dict(json.loads(self._core.describe()))

    def _get_cache_key(self) -> str:
        """Returns the fingerprint plus the settings that change vectors but not their space."""
        description = self.describe()
        truncation_settings = description["recipe"]["max_tokens"], description["recipe"]["overflow"]
        return "-".join(
            map(str, [description["fingerprint"], description["precision"], *truncation_settings])
        )

    def _get_pinned_config(self) -> EmbedderConfig:
        description = self.describe()
        options = dict(self._config.options)
        if description["commit"]:
            options["model"] = f"{description['model']}@{description['commit']}"
        return EmbedderConfig(options, self._config.changes, description["fingerprint"])

    def __reduce__(self) -> tuple[Any, ...]:
        return EmbedderConfig.load, (self._get_pinned_config(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Immutable, and a copy would reload the model.

    def __repr__(self) -> str:
        return f"Embedder({self.describe()['model']!r}, method={self._core.method()!r})"


def _to_text_list(texts: str | Texts) -> list[Any]:
    return [texts] if isinstance(texts, str) else to_list(texts)


def _validate_instruction(instruction: Strings | None) -> Strings | None:
    if instruction is None or isinstance(instruction, str):
        return instruction
    if instructions := to_list(instruction, "instruction"):
        return instructions
    raise InputError("the list of instructions is empty: give at least one, or None")


def _get_axis_indices(
    texts: str | Texts, instruction: Strings | None
) -> tuple[int | slice, int | slice]:
    """Returns the index that drops the axis of each argument that is a single string."""
    is_single_instruction = instruction is None or isinstance(instruction, str)
    return 0 if isinstance(texts, str) else slice(None), 0 if is_single_instruction else slice(None)


def _make_prompt_template(prompt: str) -> str:
    if "{text}" in prompt or "{instruction}" in prompt:
        raise InputError("a prompt has no fields: give a string with {text} as the template")
    return prompt + "{text}"


def _l2_normalize(vectors: ArrayLike) -> Any:
    rows = np.atleast_2d(np.asarray(vectors, dtype=np.float32))
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.divide(rows, norms, out=np.zeros_like(rows), where=norms != 0)


def _to_tensor(values: Vectors) -> torch.Tensor:
    import torch

    return torch.from_numpy(values)


def _match_array_type(prototype: object, values: Vectors) -> Any:
    return _to_tensor(values) if type(prototype).__module__ == "torch" else values
