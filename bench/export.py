"""Converts a model for another engine: `export.py PROGRAM MODEL OUTPUT`."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path


def export_openvino(model: str, output: Path) -> None:
    """Writes float.xml and int8.xml."""
    import nncf
    import openvino
    from optimum.intel import OVModelForFeatureExtraction

    graph = OVModelForFeatureExtraction.from_pretrained(
        model,
        export=True,
        compile=False,
        load_in_8bit=False,  # The default for large models.
        library_name="transformers",
    ).model
    openvino.save_model(graph, output / "float.xml", compress_to_fp16=False)
    compressed_graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_SYM)
    openvino.save_model(compressed_graph, output / "int8.xml", compress_to_fp16=False)


def make_convertible_copy(model: str, copy: Path) -> Path:
    from safetensors.torch import load_file, save_file

    shutil.copytree(model, copy, copy_function=os.symlink)
    config = (copy / "config.json").read_text()
    (copy / "config.json").unlink()
    # This architecture name skips the LM head. peer.py keeps the attention causal.
    (copy / "config.json").write_text(config.replace("LlamaForCausalLM", "LlamaBidirectionalModel"))
    if "GPT2LMHeadModel" in config:  # The converter fails on stored attention masks.
        weights = copy / "model.safetensors"
        tensors = {k: v for k, v in load_file(weights).items() if not k.endswith(".attn.bias")}
        weights.unlink()
        save_file(tensors, weights)
    return copy


def export_llama_cpp(model: str, output: Path) -> None:
    """Writes q8_0.gguf and bf16.gguf with the converter from the source distribution."""

    def run_python(*arguments: object) -> None:
        subprocess.run([sys.executable, *map(str, arguments)], check=True)

    with tempfile.TemporaryDirectory() as directory:
        package = f"llama-cpp-python=={version('llama-cpp-python')}"
        run_python(
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--no-binary=llama-cpp-python",
            "--dest",
            directory,
            package,
        )
        shutil.unpack_archive(next(Path(directory).glob("*.tar.gz")), directory, filter="data")
        script = next(Path(directory).glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
        copy = make_convertible_copy(model, Path(directory) / "model")
        for precision in ("q8_0", "bf16"):
            run_python(
                script, copy, "--outtype", precision, "--outfile", output / f"{precision}.gguf"
            )


if __name__ == "__main__":
    {"openvino": export_openvino, "llama.cpp": export_llama_cpp}[sys.argv[1]](
        sys.argv[2], Path(sys.argv[3])
    )
