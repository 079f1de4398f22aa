"""A baseline encoder worker: `encoder_baseline.py ENGINE MODEL PRECISION THREADS EXPORT`.

worker.py describes the messages. Each engine imports only its own libraries, since its memory is
measured.
"""

import json
import sys
import time
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

type Inputs = list[str] | list[tuple[str, str]]
type Batch = dict[str, Any]


def load_tokenizer(model: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class GraphBaseline:
    """Runs an exported graph on batches that are sorted by length, to minimize padding."""

    input_names: list[str]

    def __init__(self, model: Path) -> None:
        self.tokenizer = load_tokenizer(model)
        self.padding_id = json.loads((model / "config.json").read_text())["pad_token_id"]

    def run_batches(self, batches: list[Batch], hint: str) -> list[Any]:
        raise NotImplementedError

    def run(self, inputs: Inputs, batch: int, hint: str = "") -> Any:
        encodings = self.tokenizer.encode_batch_fast(inputs)
        order = sorted(range(len(inputs)), key=lambda row: -len(encodings[row]))
        batches = [
            self.pad_batch([encodings[row] for row in rows]) for rows in batched(order, batch)
        ]
        return np.concatenate(self.run_batches(batches, hint))[np.argsort(order)]

    def pad_batch(self, encodings: list[Any]) -> Batch:
        for encoding in encodings:
            encoding.pad(len(encodings[0]), pad_id=self.padding_id)
        fields = {"input_ids": "ids", "token_type_ids": "type_ids"}
        return {
            name: np.array([getattr(encoding, fields.get(name, name)) for encoding in encodings])
            for name in self.input_names
        }


class OnnxRuntimeBaseline(GraphBaseline):
    def __init__(self, model: Path, graph: Path, thread_count: int) -> None:
        import onnxruntime

        super().__init__(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        self.session = onnxruntime.InferenceSession(graph, options)
        self.input_names = [port.name for port in self.session.get_inputs()]

    def run_batches(self, batches: list[Batch], hint: str) -> list[Any]:
        return [self.session.run(None, batch)[0] for batch in batches]


class OpenVinoBaseline(GraphBaseline):
    def __init__(self, model: Path, graph: Path, thread_count: int) -> None:
        import openvino

        super().__init__(model)
        self.core = openvino.Core()
        self.core.set_property(
            "CPU", {"INFERENCE_NUM_THREADS": thread_count, "INFERENCE_PRECISION_HINT": "f32"}
        )
        self.graph = graph
        self.input_names = [port.any_name for port in self.core.read_model(graph).inputs]
        self.queues: dict[str, Any] = {}

    def run_batches(self, batches: list[Batch], hint: str) -> list[Any]:
        import openvino

        if hint not in self.queues:
            compiled = self.core.compile_model(self.graph, "CPU", {"PERFORMANCE_HINT": hint})
            self.queues[hint] = openvino.AsyncInferQueue(compiled)
        results: list[Any] = [None] * len(batches)

        def store_result(request: Any, index: int) -> None:
            results[index] = request.get_output_tensor(0).data.copy()

        queue = self.queues[hint]
        queue.set_callback(store_result)
        for index, batch in enumerate(batches):
            queue.start_async(batch, index)
        queue.wait_all()
        return results


class SentenceTransformersBaseline:
    def __init__(self, model: Path, thread_count: int) -> None:
        import torch
        from sentence_transformers import CrossEncoder, SentenceTransformer

        torch.set_num_threads(thread_count)
        if "Classification" in json.loads((model / "config.json").read_text())["architectures"][0]:
            reranker = CrossEncoder(str(model), device="cpu", activation_fn=torch.nn.Identity())
            self.predict: Any = reranker.predict
        else:
            self.predict = SentenceTransformer(str(model), device="cpu").encode

    def run(self, inputs: Inputs, batch: int) -> Any:
        return self.predict(inputs, batch_size=batch)


def serve_requests(
    engine: str, model: Path, precision: str, thread_count: int, export_directory: Path
) -> None:
    baseline: Any
    if engine == "onnxruntime":
        baseline = OnnxRuntimeBaseline(model, export_directory / f"{precision}.onnx", thread_count)
    elif engine == "openvino":
        baseline = OpenVinoBaseline(model, export_directory / f"{precision}.xml", thread_count)
    else:
        baseline = SentenceTransformersBaseline(model, thread_count)
    tokenizer = load_tokenizer(model)
    for line in sys.stdin:
        call = json.loads(line)
        inputs = [(call["query"], text) if call["query"] else text for text in call["texts"]]
        start = time.perf_counter()
        values = baseline.run(inputs, **call["settings"])
        seconds = time.perf_counter() - start
        tokens = [len(encoding) for encoding in tokenizer.encode_batch(inputs)]
        response = {"seconds": seconds, "values": values.ravel().tolist(), "tokens": tokens}
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    serve_requests(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), Path(sys.argv[5]))
