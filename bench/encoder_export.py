"""Writes an encoder's graphs for ONNX Runtime and OpenVINO: `encoder_export.py MODEL DIRECTORY`.

Each graph ends in mean pooling or, for a reranker, in its logits.
"""

import sys
from pathlib import Path
from typing import Any

import nncf
import openvino
import torch
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from workloads import load_example_corpus

INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


class PooledEncoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Path) -> None:
        super().__init__()
        self.is_reranker = "Classification" in AutoConfig.from_pretrained(model).architectures[0]
        model_class = AutoModelForSequenceClassification if self.is_reranker else AutoModel
        self.model = model_class.from_pretrained(model, dtype=torch.float32)

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        if self.is_reranker:
            return self.model(input_ids, attention_mask, token_type_ids=token_type_ids).logits
        states = self.model(input_ids, attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(states.dtype)
        return (states * weights).sum(1) / weights.sum(1)


def export_graphs(model: Path, directory: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model)

    def tokenize(texts: list[str]) -> dict[str, Any]:
        inputs = tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="pt")
        return {name: inputs[name] for name in INPUT_NAMES}

    sentences = load_example_corpus().sentences
    traced = directory / "traced.onnx"
    torch.onnx.export(
        PooledEncoder(model).eval(),
        tuple(tokenize(sentences[:3]).values()),
        traced,
        input_names=INPUT_NAMES,
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in INPUT_NAMES},
        opset_version=17,
        dynamo=False,
    )

    optimize_model(str(traced), model_type="bert").save_model_to_file(str(directory / "f32.onnx"))
    quantize_dynamic(
        directory / "f32.onnx",
        directory / "int8.onnx",
        per_channel=True,
        reduce_range=True,  # Without VNNI, full-range int8 GEMMs saturate.
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )

    graph = openvino.convert_model(traced)
    openvino.save_model(graph, directory / "f32.xml", compress_to_fp16=False)
    samples = [
        {port.any_name: tokenize([text])[port.any_name].numpy() for port in graph.inputs}
        for text in sentences[:32]
    ]
    quantized = nncf.quantize(
        graph, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER, subset_size=32
    )
    openvino.save_model(quantized, directory / "int8.xml", compress_to_fp16=False)
    traced.unlink()


if __name__ == "__main__":
    export_graphs(Path(sys.argv[1]), Path(sys.argv[2]))
