"""Embedders and a training checkpoint that an earlier release wrote, against its results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1" / "embedders"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TOLERANCE = 1e-4  # The order of f32 sums depends on the CPU.


def read_losses(path):
    lines = map(json.loads, path.read_text().splitlines())
    return {line["step"]: line["loss"] for line in lines if "loss" in line}


@pytest.mark.parametrize("name", ["tuned", "trained"])
def test_saved_embedder_keeps_its_fingerprint_and_vectors(forevec, embed, name):
    description = json.loads(forevec("info", "-m", FIXTURES / name, "--json").stdout)
    assert description["fingerprint"] == EXPECTED[name]["fingerprint"]
    for option, expected in EXPECTED[name]["vectors"].items():
        vectors = embed(FIXTURES / name, EXPECTED["texts"], option)
        np.testing.assert_allclose(vectors, expected, atol=TOLERANCE, rtol=0, err_msg=option)


def test_checkpoint_resumes_to_the_uninterrupted_result(forevec, tmp_path):
    directory = shutil.copytree(FIXTURES, tmp_path / "embedders")
    state = json.loads((directory / "interrupted.training/checkpoint/state.json").read_text())
    expected_losses = read_losses(directory / "trained/log.jsonl")
    assert 0 < state["steps"] < len(expected_losses)

    process = forevec(*EXPECTED["train_arguments"], "-o", "interrupted", "--resume", cwd=directory)
    assert f"Resuming after step {state['steps']}" in process.stderr
    losses = read_losses(directory / "interrupted/log.jsonl")
    assert losses == pytest.approx(expected_losses, rel=10 * TOLERANCE)
    for file in ["adapter_model.safetensors", "forevec.safetensors"]:
        actual = load_file(directory / "interrupted" / file)
        expected = load_file(directory / "trained" / file)
        assert actual.keys() == expected.keys()
        for name, tensor in expected.items():
            np.testing.assert_allclose(actual[name], tensor, atol=TOLERANCE, rtol=0, err_msg=name)
