"""The default precision stays close to f32 on models for which int8 does not."""

import platform
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from reference import cosine
from tiny import write_tiny_model

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the default is f32")

MIN_COSINE = 0.999
LAYER_COUNT = 4
TEXTS = [
    "The parcel never came.",
    "Refund requested twice, and still no answer from support.",
    "A quiet street in Lisbon, early on a Sunday.",
    "Why does the printer jam on every second page?",
    "Great coffee, terrible chairs.",
]


def write_saturated_model(directory, layers, factor=1000):
    """Scales three input-norm channels by `factor` in each of `layers`."""
    write_tiny_model(directory, layers=LAYER_COUNT)
    tensors = load_file(directory / "model.safetensors")
    for layer in layers:
        tensors[f"model.layers.{layer}.input_layernorm.weight"][[3, 20, 41]] *= factor
    save_file(tensors, directory / "model.safetensors")
    return directory


@pytest.fixture
def embed_by_default(forevec, tmp_path):
    """As `embed`, without --precision, and with the cache in tmp_path/cache."""

    def run(model, *options):
        output = tmp_path / "vectors.npy"
        output.unlink(missing_ok=True)
        arguments = [f"--text={text}" for text in TEXTS] + ["-m", model, "--device=cpu", *options]
        forevec("embed", *arguments, "-o", output, env={"FOREVEC_CACHE": str(tmp_path / "cache")})
        return np.load(output)

    return run


@pytest.mark.parametrize(
    ("layers", "factor"), [(range(4), 1000), (range(4), 20), ([0], 1000), ([2], 1000), ([3], 1000)]
)
def test_default_meets_min_cosine_when_attention_saturates(
    embed, embed_by_default, tmp_path, layers, factor
):
    model = write_saturated_model(tmp_path / "model", layers, factor)
    int8_cosines = []
    wva = ["--method=wva", "--template=one-word"]
    for options in [[], wva, ["--method=last"], [*wva, "--layers=all"]]:
        expected = embed(model, TEXTS, *options)
        assert cosine(embed_by_default(model, *options), expected).mean() >= MIN_COSINE
        int8_cosines.append(
            cosine(embed(model, TEXTS, *options, precision="int8"), expected).mean()
        )
    assert min(int8_cosines) < MIN_COSINE


def test_default_keeps_int8_in_the_layers_that_do_not_need_f32(embed_by_default, tmp_path):
    model = write_saturated_model(tmp_path / "model", [0])
    first_vectors = embed_by_default(model, "--method=last")
    sizes = [entry.stat().st_size for entry in (tmp_path / "cache").iterdir()]
    *_, int8_size, f32_size = sorted(sizes)
    assert f32_size > 2 * int8_size
    np.testing.assert_array_equal(embed_by_default(model, "--method=last"), first_vectors)


def test_default_vector_does_not_depend_on_which_recipe_ran_first(embed_by_default, tmp_path):
    model = write_saturated_model(tmp_path / "model", [2])
    shallow_vectors = embed_by_default(model, "--method=va", "--layers=1")
    shutil.rmtree(tmp_path / "cache")
    embed_by_default(model, "--method=last")
    np.testing.assert_array_equal(
        embed_by_default(model, "--method=va", "--layers=1"), shallow_vectors
    )


def test_default_equals_int8_for_model_without_outliers(embed, embed_by_default, tiny_model):
    expected = embed(tiny_model, TEXTS, precision="int8")
    for _ in ["calibrated", "cached"]:
        np.testing.assert_array_equal(embed_by_default(tiny_model), expected)
