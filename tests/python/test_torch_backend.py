"""The PyTorch plugin: how it is loaded, and its vectors against the CPU backend's."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import load_file, save_file

from reference import cosine

TORCH_OPTIONS = ["--device", "torch-cpu"]


@pytest.fixture
def plugin_path(executable_path):
    return executable_path.parent / "torch" / "libforevec-torch.so"


@pytest.mark.parametrize(("precision", "min_cosine"), [("f32", 0.999999), ("bf16", 0.9995)])
def test_long_and_shared_prefix_texts_match_cpu_backend(embed, tiny_model, precision, min_cosine):
    texts = ["Quiz: why do 12 foxes jump? " * count for count in [60, 1, 2, 30, 1]] + ["a"]
    options = ["-i", "What?", "-i", "Who is it about?", "--method", "mean"]
    vectors = embed(tiny_model, texts, *options, *TORCH_OPTIONS, precision=precision)
    assert cosine(vectors, embed(tiny_model, texts, *options)).min() >= min_cosine


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_checkpoint_matches_cpu_backend(embed, tiny_model, tmp_path, dtype):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tensors = safetensors.torch.load((model / "model.safetensors").read_bytes())
    tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, model / "model.safetensors")
    arguments = [model, ["a text", "another one"], "-i", "What?"]
    assert cosine(embed(*arguments, *TORCH_OPTIONS), embed(*arguments)).min() >= 0.999999


def test_summary_reports_device(forevec, tiny_model, tmp_path):
    arguments = ["embed", "--text=a", "-m", tiny_model, "-o", tmp_path / "out.npy", "--json"]
    summary = json.loads(forevec(*arguments, *TORCH_OPTIONS).stdout)
    assert (summary["device"], summary["precision"]) == ("torch-cpu", "f32")
    assert "PyTorch" in summary["hardware"]


@pytest.mark.parametrize(
    ("options", "message"),
    [([*TORCH_OPTIONS, "--precision", "int8"], "bf16 or f32"), (["--device", "cuda:99"], "GPU")],
)
def test_unsupported_precision_or_device_is_rejected(forevec, tiny_model, options, message):
    assert message in forevec("embed", "--text=a", "-m", tiny_model, *options, status=2).stderr


def test_missing_plugin_fails_only_torch_devices(forevec, tiny_model, tmp_path):
    arguments = ["embed", "--text=a", "-m", tiny_model]
    env = {"FOREVEC_TORCH_PLUGIN": str(tmp_path / "absent.so")}
    forevec(*arguments, env=env)
    message = forevec(*arguments, "--device", "cuda", env=env, status=2).stderr
    assert "absent.so" in message
    assert "forevec-build-torch" in message


def test_plugin_built_from_different_headers_is_rejected(
    forevec, tiny_model, plugin_path, tmp_path
):
    commands = (plugin_path.parent / "compile_commands.json").read_text()
    digest = commands.partition("FOREVEC_BOUNDARY=")[2].lstrip('\\"')[:32].encode()
    library = plugin_path.read_bytes()
    assert library.count(digest) == 1
    (tmp_path / "other.so").write_bytes(library.replace(digest, b"0" * 32))
    env = {"FOREVEC_TORCH_PLUGIN": str(tmp_path / "other.so")}
    process = forevec("embed", "--text=a", "-m", tiny_model, *TORCH_OPTIONS, env=env, status=2)
    assert "these versions of forevec and PyTorch" in process.stderr


def test_plugin_built_for_different_standard_library_is_rejected(
    forevec, tiny_model, plugin_path, tmp_path
):
    library = plugin_path.read_bytes().replace(b"with the C++11 ABI", b"with the C++98 ABI")
    (tmp_path / "other.so").write_bytes(library)
    env = {"FOREVEC_TORCH_PLUGIN": str(tmp_path / "other.so")}
    process = forevec("embed", "--text=a", "-m", tiny_model, *TORCH_OPTIONS, env=env, status=2)
    assert "C++98 ABI, but forevec for libstdc++ with the C++11 ABI" in process.stderr


def test_host_library_error_propagates_through_plugin(forevec, tiny_model, tmp_path):
    """The plugin requests the LM head, which this model lacks."""
    model = shutil.copytree(tiny_model, tmp_path / "model")
    config = json.loads((model / "config.json").read_text()) | {"tie_word_embeddings": False}
    (model / "config.json").write_text(json.dumps(config))
    (tmp_path / "rows.csv").write_text("instruction,input,output\nWhat?,a text,a word\n")
    arguments = ["train", "answer", "rows.csv", "-m", "model", "-o", "out"]
    assert "lm_head" in forevec(*arguments, cwd=tmp_path, status=2).stderr


def test_nan_weight_fails_with_same_error_on_both_backends(forevec, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.0.self_attn.v_proj.weight"][0, 0] = np.nan
    save_file(tensors, model / "model.safetensors")
    messages = [
        forevec("embed", "--text=a", "-m", model, "--precision=f32", *device, status=2).stderr
        for device in ([], TORCH_OPTIONS)
    ]
    assert messages[0] == messages[1]


def test_gpu_check_passes_on_cpu(plugin_path):
    check_executable = plugin_path.with_name("forevec-torch-check")
    process = subprocess.run([check_executable, "cpu"], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "examples/s" in process.stdout
