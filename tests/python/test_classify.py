"""`forevec classify` and `forevec.classify`."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn.preprocessing import normalize

from forevec import Embedder, InputError, TextError, classify

TICKETS = list(pd.read_csv(Path(__file__).parents[2] / "examples" / "tickets.csv")["text"])[:12]
QUESTION = "What went wrong?"
LABELS = {"billing": "charged wrongly", "delivery": None, "login": None}
EXAMPLES = {"text": TICKETS[:4], "label": ["first kind", "other", "first kind", "other"]}


@pytest.fixture(scope="module")
def embedder(tiny_model):
    return Embedder(tiny_model, method="mean", threads=1)


@pytest.fixture
def run(forevec, tiny_model, tmp_path):
    pd.DataFrame({"text": TICKETS}).to_csv(tmp_path / "in.csv", index=False)

    def run_classify(*options, status=0):
        command = ["classify", "in.csv", "-m", tiny_model, "--method", "mean", *options]
        return forevec(*command, cwd=tmp_path, status=status)

    return run_classify


def make_noisy_texts(random, row_count, noise_rate):
    """Texts of one of three alphabets, and labels of which `noise_rate` are drawn again."""
    alphabets = np.array([[*"abcdefgh"], [*"ijklmnop"], [*"qrstuvwx"]])
    labels = random.integers(3, size=row_count)
    texts = ["".join(random.choice(alphabets[label], 16)) for label in labels]
    is_noise = random.random(row_count) < noise_rate
    return texts, np.where(is_noise, random.integers(3, size=row_count), labels).astype(str)


@pytest.mark.parametrize(("example_count", "noise_rate"), [(24, 0), (300, 0), (300, 0.6)])
def test_confidence_from_examples_matches_accuracy(embedder, example_count, noise_rate):
    random = np.random.default_rng(0)
    examples = zip(*make_noisy_texts(random, example_count, noise_rate), strict=True)
    texts, expected = make_noisy_texts(random, 400, noise_rate)
    result = classify(texts, examples=examples, model=embedder)
    accuracy = np.mean(np.array(result.labels) == expected)
    assert accuracy > 0.9 - noise_rate * 2 / 3
    assert result.confidences.mean() == pytest.approx(accuracy, abs=0.1)


@pytest.mark.parametrize("keywords", [{"labels": LABELS}, {"examples": EXAMPLES}])
def test_result_does_not_depend_on_other_rows(embedder, monkeypatch, keywords):
    monkeypatch.setenv("FOREVEC_CACHE_GB", "0")
    together = classify(TICKETS, QUESTION, model=embedder, **keywords)
    for row, text in enumerate(TICKETS):
        alone = classify([text], QUESTION, model=embedder, **keywords)
        assert alone.labels[0] == together.labels[row]
        assert alone.confidences[0] == together.confidences[row]


def test_default_method_scores_labels_as_documented(tiny_model):
    names = ["billing", "delivery", "login"]
    patterns = ['The answer is "{}".', "This text is {}.", "Category: {}"]
    label_texts = [pattern.format(name) for name in names for pattern in patterns]
    source = (Path(__file__).parents[2] / "src" / "classify" / "plan.cpp").read_text()
    background_texts = re.findall(r'^    "(.*)",$', source, re.MULTILINE)
    scores = 0
    for weight, recipe in ((0.3, {}), (0.7, {"site": "aligned", "layers": "1"})):
        part = Embedder(tiny_model, method="answer-distribution", precision="f32", **recipe)
        prototypes = part.encode(label_texts, QUESTION).reshape(3, 3, -1).mean(1)
        center = 0.65 * prototypes.mean(0) + 0.35 * part.encode(background_texts, QUESTION).mean(0)
        directions = normalize(prototypes - prototypes.mean(0))
        scores += weight * normalize(part.encode(TICKETS, QUESTION) - center) @ directions.T
    expected = softmax(2.75 * (1 + np.log(3)) * scores, axis=1)
    actual = classify(TICKETS, QUESTION, labels=names, model=Embedder(tiny_model, precision="f32"))
    assert actual.labels == [names[index] for index in expected.argmax(1)]
    assert actual.confidences == pytest.approx(expected.max(1), abs=2e-3)


def test_description_selects_label_with_meaningless_name(embedder):
    labels = {"1": TICKETS[0], "2": TICKETS[1], "3": TICKETS[2]}
    assert classify(TICKETS[:3], labels=labels, model=embedder).labels == [*labels]


def test_min_confidence_clears_only_label(embedder):
    expected = classify(TICKETS, labels=LABELS, model=embedder)
    threshold = np.sort(expected.confidences)[6]
    actual = classify(TICKETS, labels=LABELS, min_confidence=threshold, model=embedder)
    assert [label is None for label in actual.labels] == list(expected.confidences < threshold)
    assert (actual.best_labels, actual.second_labels) == (expected.labels, expected.second_labels)
    assert all(np.array(actual.best_labels) != np.array(actual.second_labels))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_data_frame_columns_match_lists(embedder, make_frame):
    texts = [TICKETS[5], None, " ", TICKETS[5]]
    pairs = list(zip(*EXAMPLES.values(), strict=True))
    expected = classify(texts, examples=pairs, model=embedder)
    column = make_frame({"text": texts})["text"]
    actual = classify(column, examples=make_frame(EXAMPLES), model=embedder)
    assert actual.labels == [expected.labels[0], None, None, expected.labels[0]]
    assert list(actual.confidences) == list(expected.confidences)


def test_command_matches_python(run, embedder, tmp_path):
    pd.DataFrame(EXAMPLES).to_csv(tmp_path / "examples.csv", index=False)
    options = ["--label", "billing=charged wrongly", "--label", "delivery", "--label", "login"]
    options += ["--examples", "examples.csv", "-i", QUESTION, "--min-confidence", "0.5"]
    actual = json.loads(run(*options, "--json", "-o", "command.jsonl").stdout)
    expected = classify(
        TICKETS,
        QUESTION,
        labels=LABELS,
        examples=tmp_path / "examples.csv",
        min_confidence=0.5,
        output=tmp_path / "python.jsonl",
        model=embedder,
    )
    assert actual == [
        {"id": str(row + 1), "label": label, "confidence": confidence, "second_label": second}
        for row, (label, confidence, second) in enumerate(
            zip(expected.labels, expected.confidences, expected.second_labels, strict=True)
        )
    ]
    assert (tmp_path / "command.jsonl").read_text() == (tmp_path / "python.jsonl").read_text()


def test_examples_with_spelling_variants_and_unlabeled_rows_match_clean_file(run, tmp_path):
    pd.DataFrame(EXAMPLES).to_csv(tmp_path / "clean.csv", index=False)
    tags = ["first kind ", "other", "First\xa0kind", " OTHER", None, " "]
    pd.DataFrame({"Text": TICKETS[:6], "tag": tags}).to_excel(tmp_path / "typed.xlsx", index=False)
    actual = run("--examples", "typed.xlsx", "--label-column", "tag", "--json").stdout
    assert actual == run("--examples", "clean.csv", "--json").stdout


def test_label_has_its_most_frequent_spelling(embedder):
    examples = zip(TICKETS, ["BILLING.", "billing", "billing", "login"], strict=False)
    result = classify(["a"], examples=examples, model=embedder)
    assert {*result.labels, *result.second_labels} == {"billing", "login"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "a"], "fewer than 2 labels"),
        (["--label", "a", "--label", "A=b"], '"A" is given more than once'),
        (["--label", "a", "--label", "=b"], "label 2 has an empty name"),
        (["--label", "a", "--label", "b", "--min-confidence", "80"], "from 0 to 1"),
        (["--examples", "in.csv"], '--examples: in.csv has no column "label"'),
        (["--examples", "one.csv"], "the number of distinct labels is 1"),
        (["--examples", "one.csv", "-o", "one.csv"], "both input and output"),
        (["--examples", "list.jsonl"], "has a list or an object"),
        (["--examples", "blank.csv"], "every labelled example has a blank text"),
    ],
)
def test_invalid_labels_are_rejected_with_cause(run, tmp_path, options, message):
    (tmp_path / "one.csv").write_text("text,label\na,b\n")
    (tmp_path / "blank.csv").write_text("text,label\n,a\n,b\n")
    (tmp_path / "list.jsonl").write_text('{"text": "a", "label": ["b", "c"]}')
    assert message in run(*options, status=2).stderr


def test_invalid_python_arguments_raise(embedder):
    with pytest.raises(TypeError, match="labels must be a list"):
        classify(TICKETS, labels="ab", model=embedder)
    with pytest.raises(InputError, match='columns "text" and "label"'):
        classify(TICKETS, examples={"billing": ["a"]}, model=embedder)
    with pytest.raises(TextError) as error:
        classify(["a", "a", "\ud83d"], labels=LABELS, model=embedder)
    assert error.value.index == 2


def test_real_model_classifies_by_label_names(small_model):
    texts = ["The soup was delicious.", "Cold, greasy and awful.", "Best pizza I ever had!"]
    result = classify(
        texts, "How was the food?", labels=["positive", "negative"], model=small_model, threads=1
    )
    assert result.labels == ["positive", "negative", "positive"]
