"""An encoder for mteb. Requires the `mteb` extra."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from mteb.models import ModelMeta
from mteb.models.abs_encoder import get_prompt
from mteb.models.model_meta import ScoringFunction
from mteb.types import PromptType

from .embedder import Embedder, Vectors


class MtebEncoder:
    """An embedder for `mteb.evaluate`.

    A query with its own instruction, as in FollowIR, is embedded with it. Other texts use
    `instructions`, which has mteb's keys: a task name or type, optionally suffixed with `-query`
    or `-document`, or just `query` or `document`.
    """

    def __init__(self, embedder: Embedder, instructions: Mapping[str, str] | None = None) -> None:
        self.embedder = embedder
        self.instructions = dict(instructions or {})

    @property
    def mteb_model_meta(self) -> ModelMeta:
        description = self.embedder.describe()
        # mteb caches results by model name and revision.
        digest = hashlib.sha256(json.dumps(self.instructions, sort_keys=True).encode()).hexdigest()
        return ModelMeta.create_empty(
            {
                "name": f"forevec/{PurePath(description['model']).name}",
                "revision": f"{self.embedder._get_cache_key()}-{digest[:8]}",
                "embed_dim": description["dimensions"],
                "max_tokens": description["recipe"]["max_tokens"],
                "similarity_fn_name": ScoringFunction.COSINE,
                "use_instructions": True,
            }
        )

    def encode(
        self,
        inputs: Iterable[Mapping[str, Any]],
        *,
        task_metadata: Any,
        hf_split: str,
        hf_subset: str,
        prompt_type: PromptType | None = None,
        **kwargs: Any,
    ) -> Vectors:
        default_instruction = get_prompt(self.instructions, task_metadata, prompt_type)
        texts: list[str] = []
        indices_by_instruction: dict[str | None, list[int]] = defaultdict(list)
        for batch in inputs:
            # With an instruction, `text` is the concatenated query and instruction.
            batch_texts = batch["query" if "instruction" in batch else "text"]
            instructions = batch.get("instruction", [None] * len(batch_texts))
            for text, instruction in zip(batch_texts, instructions, strict=True):
                indices_by_instruction[instruction or default_instruction].append(len(texts))
                texts.append(text)

        embedder = self.embedder
        is_query = prompt_type == PromptType.query
        encode = embedder.encode_query if is_query else embedder.encode_document
        show_progress = kwargs.get("show_progress_bar")
        vectors = np.empty((len(texts), embedder.dimensions), np.float32)
        for instruction, indices in indices_by_instruction.items():
            group_texts = [texts[index] for index in indices]
            vectors[indices] = encode(
                group_texts, instruction=instruction, show_progress_bar=show_progress
            )
        return vectors

    def similarity(self, first: Any, second: Any) -> torch.Tensor:
        return torch.as_tensor(self.embedder.similarity(first, second))

    def similarity_pairwise(self, first: Any, second: Any) -> torch.Tensor:
        return torch.as_tensor(self.embedder.similarity_pairwise(first, second))
