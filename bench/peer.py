"""Runs a baseline engine as a worker: `peer.py ENGINE MODEL PRECISION THREADS [EXPORT]`.

Each engine imports only its own libraries, because startup time and memory are measured.
"""

import json
import sys
import time
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import numpy as np


class Baseline(Protocol):
    def configure(self, settings: dict[str, Any]) -> None: ...
    def embed(self, prompts: list[str]) -> Any: ...
    def count_tokens(self, prompt: str) -> int: ...


class OpenVino:
    """Runs the exported graph directly on the OpenVINO runtime, without importing PyTorch."""

    def __init__(
        self, model: Path, precision: str, thread_count: int, export_directory: Path
    ) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.graph = export_directory / ("int8.xml" if precision == "int8" else "float.xml")
        self.properties: dict[str, Any] = {
            "CACHE_DIR": str(export_directory / "compiled"),
            "INFERENCE_NUM_THREADS": thread_count,
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64 if precision == "int8" else 0,
        }
        self.hint = None
        self.queue: Any = None

    def configure(self, settings: dict[str, Any]) -> None:
        import openvino

        self.batch_size = settings["batch"]
        if self.hint != settings["hint"]:
            self.hint, self.queue = settings["hint"], None
            properties = self.properties | {"PERFORMANCE_HINT": self.hint}
            compiled_model = openvino.Core().compile_model(self.graph, "CPU", properties)
            self.inputs = [port.any_name for port in compiled_model.inputs]
            self.queue = openvino.AsyncInferQueue(compiled_model)

    def embed(self, prompts: list[str]) -> Any:
        sequences = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(prompts)]
        vectors: list[Any] = [None] * len(prompts)

        def collect_vectors(request: Any, rows: tuple[int, ...]) -> None:
            for states, row in zip(request.get_output_tensor(0).data, rows, strict=True):
                vectors[row] = states[len(sequences[row]) - 1].copy()

        self.queue.set_callback(collect_vectors)
        rows_by_length = sorted(range(len(prompts)), key=lambda row: -len(sequences[row]))
        for rows in batched(rows_by_length, self.batch_size):
            self.queue.start_async(self._pad_inputs([sequences[row] for row in rows]), rows)
        self.queue.wait_all()
        return np.stack(vectors)

    def count_tokens(self, prompt: str) -> int:
        return len(self.tokenizer.encode(prompt))

    def _pad_inputs(self, sequences: list[list[int]]) -> dict[str, Any]:
        width = len(sequences[0])
        inputs = {
            "input_ids": [ids + [0] * (width - len(ids)) for ids in sequences],
            "attention_mask": [[1] * len(ids) + [0] * (width - len(ids)) for ids in sequences],
            "position_ids": [range(width)] * len(sequences),
        }
        return {name: np.array(inputs[name]) for name in self.inputs}


class LlamaCpp:
    def __init__(self, precision: str, thread_count: int, export_directory: Path) -> None:
        self.file = export_directory / f"{precision}.gguf"
        self.thread_count = thread_count
        self.settings: dict[str, Any] = {}
        self.model: Any = None

    def configure(self, settings: dict[str, Any]) -> None:
        import llama_cpp

        if self.settings != settings:
            self.settings, self.model = settings, None
            self.model = llama_cpp.Llama(
                str(self.file),
                embedding=True,
                pooling_type=llama_cpp.LLAMA_POOLING_TYPE_LAST,
                attention_type=llama_cpp.LLAMA_ATTENTION_TYPE_CAUSAL,
                n_ctx=settings["tokens"],
                n_batch=settings["tokens"],
                n_ubatch=settings["tokens"],
                n_threads=self.thread_count,
                n_threads_batch=self.thread_count,
                flash_attn=settings["attention"] == "flash",
                verbose=False,
            )

    def embed(self, prompts: list[str]) -> Any:
        return np.array(self.model.embed(prompts, truncate=False))  # Packed without padding.

    def count_tokens(self, prompt: str) -> int:
        return len(self.model.tokenize(prompt.encode()))


class SentenceTransformers:
    def __init__(self, model: Path, precision: str, thread_count: int, device: str = "cpu") -> None:
        import torch
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

        torch.set_num_threads(thread_count)
        transformer = Transformer(
            str(model),
            model_kwargs={"dtype": torch.bfloat16 if precision == "bf16" else torch.float32},
            config_kwargs={"use_cache": False},
            # By default, each prompt would be wrapped in the model's chat template.
            modality_config={
                "text": {"method": "forward", "method_output_name": "last_hidden_state"}
            },
            module_output_name="token_embeddings",
        )
        tokenizer = transformer.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.padding_side = "right"
        pooling = Pooling(transformer.get_embedding_dimension(), "lasttoken")
        self.model = SentenceTransformer(modules=[transformer, pooling], device=device)

    def configure(self, settings: dict[str, Any]) -> None:
        self.batch_size = settings["batch"]

    def embed(self, prompts: list[str]) -> Any:
        return self.model.encode(prompts, batch_size=self.batch_size)  # `encode` sorts by length.

    def count_tokens(self, prompt: str) -> int:
        return len(self.model.preprocess([prompt])["input_ids"][0])


def serve_requests(baseline: Baseline) -> None:
    for line in sys.stdin:
        call = json.loads(line)
        baseline.configure(call["settings"])
        start_time = time.perf_counter()
        vectors = baseline.embed(call["prompts"])
        seconds = time.perf_counter() - start_time
        tokens = [baseline.count_tokens(prompt) for prompt in call["prompts"]]
        response = {"seconds": seconds, "values": vectors.ravel().tolist(), "tokens": tokens}
        print(json.dumps(response), flush=True)


def load_baseline(
    engine: str, model: str, precision: str, thread_count: str, export_directory: str = ""
) -> Baseline:
    if engine == "openvino":
        return OpenVino(Path(model), precision, int(thread_count), Path(export_directory))
    if engine == "llama.cpp":
        return LlamaCpp(precision, int(thread_count), Path(export_directory))
    return SentenceTransformers(Path(model), precision, int(thread_count))


if __name__ == "__main__":
    serve_requests(load_baseline(*sys.argv[1:]))
