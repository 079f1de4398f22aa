"""Model files that change after loading, and the permissions of cache files."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from serving import serve, wait_until
from tiny import write_tiny_model

REQUEST = {"inputs": ["The parcel never came."]}


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def other_weights(tmp_path):
    return write_tiny_model(tmp_path / "other", seed=1) / "model.safetensors"


def overwrite_in_place(source, target):
    """Like `rsync --inplace --times`: preserves the inode, size and modification time."""
    status = target.stat()
    with target.open("r+b") as file:
        file.write(source.read_bytes())
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def write_adapter(directory, base, seed):
    directory.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "base_model_name_or_path": str(base)}
    (directory / "adapter_config.json").write_text(json.dumps(config))
    random = np.random.default_rng(seed)
    name = "base_model.model.model.layers.0.self_attn.v_proj.lora_{}.weight"
    tensors = {
        name.format("A"): random.normal(size=(2, 64)).astype("float32"),
        name.format("B"): random.normal(size=(32, 2)).astype("float32"),
    }
    save_file(tensors, directory / "adapter_model.safetensors")
    return directory


@pytest.mark.parametrize(
    "overwrite",
    [overwrite_in_place, shutil.copyfile, lambda source, target: os.truncate(target, 0)],
    ids=["in-place", "copy", "truncate"],
)
def test_server_fails_requests_and_health_after_weights_are_overwritten(
    executable_path, model, other_weights, overwrite
):
    with serve(executable_path, "-m", model) as server:
        assert server.post("/embed", REQUEST).status == server.get("/health").status == 200
        overwrite(other_weights, model / "model.safetensors")
        assert server.get("/health").status >= 500
        response = server.post("/embed", REQUEST)
        assert response.status >= 500
        assert b"model.safetensors was overwritten" in response.body


def test_server_keeps_its_vectors_after_files_are_touched_replaced_and_removed(
    executable_path, model, other_weights
):
    weights = model / "model.safetensors"
    with serve(executable_path, "-m", model) as server:
        expected = server.post("/embed", REQUEST).json
        for change in [weights.touch, lambda: other_weights.replace(weights), weights.unlink]:
            change()
            assert server.post("/embed", REQUEST).json == expected
            assert server.get("/health").status == 200


def test_embed_fails_without_output_after_weights_are_overwritten(
    executable_path, model, other_weights, tmp_path
):
    cache, output = tmp_path / "cache", tmp_path / "vectors.jsonl"
    command = [executable_path, "embed", "-", "-m", model, "--method=va", "-o", output]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env={"FOREVEC_CACHE": cache}, text=True, **pipes) as process:
        print("The parcel never came.\n" * 20_000, end="", file=process.stdin, flush=True)
        wait_until(lambda: any(cache.glob("*")))
        overwrite_in_place(other_weights, model / "model.safetensors")
        assert "was overwritten" in process.communicate("One more row.\n")[1]
    assert process.returncode == 1
    assert not output.exists()


def test_embedder_raises_when_its_adapter_is_overwritten_before_first_use(
    run_python, model, tmp_path
):
    adapter = write_adapter(tmp_path / "adapter", model, seed=0)
    other = write_adapter(tmp_path / "other", model, seed=1)
    script = """
        import forevec, shutil, sys
        embedder = forevec.Embedder(sys.argv[1], method="last")
        shutil.copytree(sys.argv[2], sys.argv[1], dirs_exist_ok=True)
        try:
            embedder.encode(["a"])
        except forevec.Error as error:
            print(error)
    """
    assert "adapter_model.safetensors was overwritten" in run_python(script, adapter, other)


def test_embedder_keeps_its_chat_template_after_tokenizer_files_change(run_python, model):
    script = """
        import forevec, pathlib, sys
        expected = forevec.Embedder(sys.argv[1], template="chat").encode(["a"])
        embedder = forevec.Embedder(sys.argv[1])
        pathlib.Path(sys.argv[1], "chat_template.jinja").write_text("?{{ messages[0].content }}")
        pathlib.Path(sys.argv[1], "tokenizer.json").write_text("{}")
        print((embedder.with_recipe(template="chat").encode(["a"]) == expected).all())
    """
    assert run_python(script, model) == "True\n"


def test_cached_vectors_are_private_in_an_existing_public_directory(forevec, tiny_model, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    cache.chmod(0o755)
    (tmp_path / "texts.txt").write_text("".join(f"text {number}\n" for number in range(12)))
    variables = {"HOME": str(tmp_path), "FOREVEC_CACHE": "~/cache"}
    forevec("cluster", "texts.txt", "-m", tiny_model, env=variables, cwd=tmp_path)
    assert {entry.stat().st_mode & 0o777 for entry in cache.iterdir()} == {0o600}
