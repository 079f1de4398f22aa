"""`forevec train` against the same objectives in Transformers and PEFT, with dropout on."""

import functools
import itertools
import json
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from families import FAMILIES, build_model, randomize_weights, save_model
from reference import cosine
from train_reference import (
    Settings,
    Student,
    compute_answer_loss,
    compute_instemb_loss,
    make_contrastive_loss,
)

STEP_COUNT = 10
BATCH_SIZE = 4
EOS = 2
PROMPT = "{text} Question: {instruction} Answer:"
OUTPUT_TEMPLATE = "{text} means:"

# Each batch has equal outputs or equal inputs, and outputs shorter and longer than the look-ahead.
ANSWERS = [
    {"input": text, "instruction": instruction, "output": output}
    for text, instruction, output in [
        ("The parcel never came.", "What went wrong?", "parcel"),
        ("the food was cold", "What went wrong?", "the food was far too cold"),
        ("the food was cold", "Who?", "parcel"),
        ("a", "Why?", " word"),
        ("the service was slow, and the food never came.", "What?", "slow service"),
        ("some text to search", "Which?", "a query"),
        ("some text to search", "Which?", " passage"),
        ("Quiz: 12 foxes", "How many?", "twelve"),
    ]
]
PAIRS = [
    {"query": query, "positive": positive, "negatives": negatives}
    for query, positive, negatives in [
        ("parcel", "The parcel never came.", ["the food was cold"]),
        ("cold food", "the food was cold", []),
        ("parcel", "It went to some other house, and never came back.", ["a query"]),
        ("slow", "the service was slow", ["12 foxes"]),
        ("a question", "What went wrong?", []),
        ("wrong", "What went wrong?", ["This sentence means nothing"]),
        ("foxes", "Quiz: 12 foxes", ["x"]),
        ("text", "some text to search", []),
    ]
]
INSTEMB_ONLY = {
    "answer_weight",
    "distill",
    "distill_weight",
    "views",
    "look_ahead",
    "look_ahead_rate",
    "restate",
}


@dataclass
class Case:
    objective: str
    family: str
    settings: Settings = field(default_factory=Settings)
    read_out: tuple = ()  # The site, the layers, and "all" or "last".


CASES = {
    "mse": Case("instemb", "llama2"),
    "answer-loss": Case("instemb", "llama2", Settings(answer_weight=0.7)),
    "answer-loss-capped": Case("instemb", "gemma2", Settings(answer_weight=2, views="1,4")),
    "restated": Case("instemb", "llama2", Settings(restate=0.5)),
    "kl-capped": Case("instemb", "gemma2", Settings(distill="kl", views="1,3,4")),
    "fused-with-positions": Case("instemb", "gpt2", Settings(views="2,3")),
    "instemb-full": Case("instemb", "qwen2-window", Settings(tuning="full", views="1,2")),
    "aligned": Case("contrastive", "phi3-partial", read_out=("aligned", [1, 2], "last")),
    "values": Case("contrastive", "qwen2", Settings(modules="values"), ("value", [1, 3], "all")),
    "bidirectional": Case("contrastive", "mistral-bidirectional", read_out=("hidden", [3], "all")),
    "answer": Case("answer", "llama-biases"),
    "answer-full": Case("answer", "qwen3", Settings(tuning="full")),
}


def make_options(case):
    skipped_options = set() if case.objective == "instemb" else set(INSTEMB_ONLY)
    if case.objective == "answer":
        skipped_options.add("temperature")
    if case.settings.tuning == "full":
        skipped_options |= {"rank", "alpha"}
    options = {name: x for name, x in asdict(case.settings).items() if name not in skipped_options}
    options |= {"batch_size": BATCH_SIZE, "order": "file", "schedule": "constant", "warm_up": 0}
    options |= {"validation": 0, "keep_checkpoint": "on", "precision": "f32", "device": "cpu"}
    if case.objective == "contrastive":
        site, layers, positions = case.read_out
        options |= {"method": "last", "template": "plain", "site": site, "positions": positions}
        return options | {"layers": ",".join(map(str, layers)), "negatives": 1}
    if case.objective == "instemb":
        options |= {"output_template": OUTPUT_TEMPLATE, "eos": "off"}
    return options | {"template": PROMPT, "close_output": "off"}


def make_examples(case, directory, answers=ANSWERS):
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    if case.objective == "contrastive":
        texts = [[row["query"], row["positive"], *row["negatives"]] for row in PAIRS]
        return [
            SimpleNamespace(id=index, texts=[tokenizer.encode(text).ids for text in item])
            for index, item in enumerate(texts)
        ]
    suffix_tokens = [EOS] if case.objective == "answer" else []
    return [
        SimpleNamespace(
            id=index,
            prompt=tokenizer.encode(PROMPT.format(text=row["input"], **row)).ids,
            output=tokenizer.encode(row["output"], add_special_tokens=False).ids + suffix_tokens,
            output_only=tokenizer.encode(OUTPUT_TEMPLATE.format(text=row["output"])).ids,
        )
        for index, row in enumerate(answers)
    ]


def make_batches(case, directory):
    """Returns one epoch. With `restate`, a batch also reconstructs half of the next one."""
    batches = list(itertools.batched(make_examples(case, directory), BATCH_SIZE, strict=False))
    if not case.settings.restate:
        return batches
    reconstruction_fields = {"instruction": "What does the text say?"}
    rows = [row | reconstruction_fields | {"output": row["input"]} for row in ANSWERS]
    reconstruction_examples = make_examples(case, directory, ANSWERS + rows)[len(ANSWERS) :]
    return [
        (*batches[0], *reconstruction_examples[BATCH_SIZE::2]),
        (*batches[1], *reconstruction_examples[:BATCH_SIZE:2]),
    ]


def get_loss_function(case):
    if case.objective != "contrastive":
        return compute_instemb_loss if case.objective == "instemb" else compute_answer_loss
    site, layers, positions = case.read_out
    return make_contrastive_loss(site, layers, slice(None) if positions == "all" else [-1])


@pytest.fixture(scope="module")
def prepare_case(forevec, tmp_path_factory):
    """Returns a case's model and a function that trains it and returns the log and checkpoint."""

    @functools.cache
    def make_case(name):
        case = CASES[name]
        directory = tmp_path_factory.mktemp(name)
        changes = {"final_logit_softcapping": 3.0} if case.family == "gemma2" else {}
        model = randomize_weights(
            build_model(FAMILIES[case.family].config(**changes), directory / "model")
        )
        save_model(model, directory / "model")
        rows = PAIRS if case.objective == "contrastive" else ANSWERS
        (directory / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

        @functools.cache
        def train(**changes):
            options = make_options(case) | changes
            forevec(
                *["train", case.objective, "rows.jsonl", "-m", "model", "-o", "out", "--overwrite"],
                *[f"--{name.replace('_', '-')}={value}" for name, value in options.items()],
                cwd=directory,
            )
            state = load_file(directory / "out.training" / "checkpoint" / "state.safetensors")
            slots = {"value": {}, "first_moment": {}, "second_moment": {}}
            for key, values in state.items():
                slot, _, parameter = key.partition(".")
                slots[slot][parameter] = values
            log = (directory / "out" / "log.jsonl").read_text().splitlines()
            return SimpleNamespace(log=[json.loads(line) for line in log], **slots)

        return SimpleNamespace(case=case, directory=directory, model=model, train=train)

    return make_case


def get_last_gradients(train, **changes):
    """Returns the gradients of step 3; at step 1, LoRA's zero initialization zeroes half of them.
    Without momentum or clipping, Adam's first moment equals the gradient.
    """
    return train(steps=3, beta1=0, clip=0, **changes).first_moment


def assert_close(actual, expected, tolerance):
    """`tolerance` is relative to each array's max magnitude, or 1% of the global max if larger."""
    assert actual.keys() == expected.keys()
    min_scale = max(np.abs(values).max() for values in expected.values()) / 100
    for name, values in expected.items():
        limit = tolerance * max(np.abs(values).max(), min_scale)
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=limit, err_msg=name)


def to_arrays(tensors):
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


@pytest.mark.parametrize("name", CASES)
def test_losses_gradients_and_ten_steps_match(prepare_case, name):
    prepared_case = prepare_case(name)
    case = prepared_case.case
    rates = {"learning_rate": 0} | ({"look_ahead_rate": 0} if case.objective == "instemb" else {})
    initial_parameters = prepared_case.train(steps=1, **rates).value
    trained = prepared_case.train(steps=STEP_COUNT)

    student = Student(prepared_case.model, case.settings, initial_parameters)
    assert_close(initial_parameters, to_arrays(student.parameters), 1e-6)
    batches = itertools.cycle(make_batches(case, prepared_case.directory / "model"))
    steps = list(student.train(get_loss_function(case), itertools.islice(batches, STEP_COUNT)))

    np.testing.assert_allclose([line["loss"] for line in trained.log], [x for x, _ in steps], 2e-4)
    norms = [np.sqrt(sum(x.square().sum().item() for x in item.values())) for _, item in steps]
    np.testing.assert_allclose([line["gradient_norm"] for line in trained.log], norms, 2e-3)
    assert max(norms) > case.settings.clip

    # The first moment is a weighted sum of all steps' clipped gradients.
    weights = [
        0.1 * 0.9 ** (STEP_COUNT - 1 - step) * min(1, case.settings.clip / norm)
        for step, norm in enumerate(norms)
    ]
    moments = {
        key: sum(weight * item[key] for weight, (_, item) in zip(weights, steps, strict=True))
        for key in initial_parameters
    }
    assert_close(trained.first_moment, to_arrays(moments), 2e-3)
    assert_close(
        {key: trained.value[key] - initial_parameters[key] for key in initial_parameters},
        {
            key: values - initial_parameters[key]
            for key, values in to_arrays(student.parameters).items()
        },
        2e-3,
    )


@pytest.mark.parametrize("name", ["mse", "answer-loss", "aligned", "values", "answer-full"])
def test_gradient_checkpointing_and_micro_batching_preserve_gradients(prepare_case, name):
    train = prepare_case(name).train
    expected = get_last_gradients(train, recompute="off", pass_tokens=0)
    assert_close(get_last_gradients(train, recompute="on", pass_tokens=0), expected, 1e-4)
    assert_close(get_last_gradients(train, recompute="off", pass_tokens=1), expected, 1e-4)


@pytest.mark.parametrize(
    ("device", "precision", "min_cosine"),
    [
        ("torch-cpu", "f32", 0.999999),
        ("torch-cpu", "bf16", 0.99),
        ("cpu", "bf16", 0.99),
        ("cpu", "int8", 0.99),
    ],
)
def test_gradients_are_close_across_devices_and_precisions(
    prepare_case, device, precision, min_cosine
):
    train = prepare_case("mse").train
    runs = [
        get_last_gradients(train, recompute="off", pass_tokens=0),
        get_last_gradients(train, device=device, precision=precision),
    ]
    expected_gradient, actual_gradient = (
        np.concatenate([run[key].ravel() for key in sorted(run)]) for run in runs
    )
    assert cosine(expected_gradient, actual_gradient) >= min_cosine
    assert np.linalg.norm(actual_gradient) == pytest.approx(
        np.linalg.norm(expected_gradient), rel=0.05
    )
