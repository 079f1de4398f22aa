"""`forevec eval` on pairs and labelled texts, against SciPy and scikit-learn."""

import json
import os
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, v_measure_score

from eval_tasks import (
    ASPECTS,
    FOOD_INSTRUCTION,
    SENTENCE,
    SERVICE_INSTRUCTION,
    TEXTS,
    assert_scores,
    write_table,
)

pytestmark = pytest.mark.usefixtures("seed_random")


def generate_pairs(column, values):
    """Returns sentence pairs with many ties in both cosine and gold value."""
    texts = random.choices([random.sample(TEXTS, 2) for _ in range(40)], k=80)
    return [{"sentence1": a, "sentence2": b, column: random.choice(values)} for a, b in texts]


def compute_cosines(rows, vector):
    return [vector[row["sentence1"]] @ vector[row["sentence2"]] for row in rows]


def test_similarity_matches_scipy_for_each_method_and_instruction(evaluate, get_vectors, tmp_path):
    rows = generate_pairs("score", [0, 1.5, 3, 5])
    write_table(tmp_path / "sts/dev.jsonl.gz", rows)
    options = [
        "--split=dev",
        "--method=va",
        "--method=last",
        "-i",
        FOOD_INSTRUCTION,
        "-i",
        SERVICE_INSTRUCTION,
    ]
    results = evaluate(tmp_path / "sts", *options)
    assert [(r["task"], r["method"], r["instruction"]) for r in results] == [
        ("sts", method, instruction)
        for method in ("va", "last")
        for instruction in (FOOD_INSTRUCTION, SERVICE_INSTRUCTION)
    ]
    gold = [row["score"] for row in rows]
    for result in results:
        actual = compute_cosines(rows, get_vectors(result["instruction"], result["method"]))
        assert_scores(result, "spearman", {"spearman": stats.spearmanr(actual, gold)[0]})

    interval = stats.bootstrap(
        (actual, gold),
        lambda a, b: stats.spearmanr(a, b)[0],
        paired=True,
        method="percentile",
        n_resamples=1000,
        rng=0,
    ).confidence_interval
    assert result["interval"] == pytest.approx(100 * np.array(interval), abs=3.5)


def test_similarity_uses_per_row_instruction(evaluate, get_vectors, tmp_path):
    rows = [
        row | {"instruction": random.choice([FOOD_INSTRUCTION, SERVICE_INSTRUCTION])}
        for row in generate_pairs("score", [0, 1])
    ]
    write_table(tmp_path / "data/test-00000-of-00002.parquet", rows[:30])
    write_table(tmp_path / "data/test-00001-of-00002.parquet", rows[30:])
    actual = [compute_cosines([row], get_vectors(row["instruction"]))[0] for row in rows]
    expected = stats.spearmanr(actual, [row["score"] for row in rows])[0]
    assert_scores(evaluate(tmp_path)[0], "spearman", {"spearman": expected})


def test_pair_classification_matches_sklearn(evaluate, get_vectors, tmp_path):
    rows = generate_pairs("label", [0, 1])
    [result] = evaluate(write_table(tmp_path / "pairs.csv", rows))
    expected = average_precision_score(
        [row["label"] for row in rows], compute_cosines(rows, get_vectors())
    )
    assert_scores(result, "average_precision", {"average_precision": expected})


def test_table_matches_json_and_limit_is_deterministic(run_eval, evaluate, tmp_path):
    tasks = [
        write_table(tmp_path / name / "test.csv", generate_pairs("score", range(5)))
        for name in "ab"
    ]
    results = evaluate(*tasks, "--limit=30")
    assert [(result["task"], result["count"]) for result in results] == [
        (str(task), 30) for task in tasks
    ]
    header, *lines = run_eval(*tasks, "--limit=30").stdout.splitlines()
    assert header.split() == ["task", "method", "metric", "score", "95%", "interval", "count"]
    assert [line.split()[3] for line in lines] == [f"{result['score']:.1f}" for result in results]


@pytest.mark.parametrize("labels", [2, 5])
def test_classification_matches_sklearn(evaluate, get_vectors, tmp_path, labels):
    """With at most 8 examples per label, every training sample is identical."""
    texts = random.sample(TEXTS, len(TEXTS))
    train = [
        {"text": text, "label": index % labels}
        for index, text in enumerate(texts[: 8 * labels - 1])
    ]
    model = LogisticRegression(tol=1e-10, max_iter=1000)
    model.fit([get_vectors()[row["text"]] for row in train], [row["label"] for row in train])
    predictions = model.predict([get_vectors()[text] for text in TEXTS])
    assert len(set(predictions)) == labels
    predictions[:20] = (predictions[:20] + 1) % labels
    write_table(tmp_path / "train.csv", train)
    write_table(tmp_path / "test.csv", {"text": TEXTS, "label": predictions})
    assert_scores(evaluate(tmp_path)[0], "accuracy", {"accuracy": 1 - 20 / len(TEXTS)})


def generate_clusters(count):
    """Returns duplicates of `count` texts, noisy labels, and the expected V-measure."""
    true_clusters = random.choices(range(count), k=60)
    labels = [
        group if random.random() < 0.7 else random.randrange(count) for group in true_clusters
    ]
    return [TEXTS[group] for group in true_clusters], labels, v_measure_score(labels, true_clusters)


def test_clustering_uses_named_columns_and_skips_empty_rows(run_eval, tmp_path):
    texts, labels, expected = generate_clusters(4)
    rows = {"Body": [*texts, "", "no team"], "Team": [*map(str, labels), "1", ""]}
    process = run_eval(
        write_table(tmp_path / "t.csv", rows), "--column=body", "--label-column=team", "--json"
    )
    assert_scores(json.loads(process.stdout)[0], "v_measure", {"v_measure": expected})
    assert "left out 2 rows" in process.stderr


LABEL_VARIANTS = [
    ["late delivery", "Late Delivery", " late  delivery ", "late\u00a0delivery\u200b"],
    ["café", "cafe\u0301", "CAFÉ\t", "ｃａｆé"],
    ["straße / οδός", "STRASSE/ΟΔΌΣ"],
    ["cafe"],
    ["C++", "c++"],
    ["C#"],
]


@pytest.mark.parametrize("command", ["eval", "eval with train", "tune"])
def test_label_variants_are_normalized(forevec, tiny_model, tmp_path, command):
    groups = [LABEL_VARIANTS[row % len(LABEL_VARIANTS)] for row in range(60)]
    results = []
    for name, choose in [("clean", min), ("varied", random.choice)]:
        directory = tmp_path / name / "task"
        for split in ["train", "test"] if command == "eval with train" else ["all"]:
            write_table(
                directory / f"{split}.jsonl", {"text": TEXTS[:60], "label": [*map(choose, groups)]}
            )
        options = ["-o", "tuned", "--try=plain"] if command == "tune" else []
        arguments = [command.split()[0], "task", "-m", tiny_model, "--json", *options]
        process = forevec(*arguments, cwd=directory.parent)
        assert f'{len(LABEL_VARIANTS)} labels in "label"' in process.stderr
        assert ("merging spellings" in process.stderr) == (name == "varied")
        results.append(json.loads(process.stdout))
    assert results[0] == results[1]


def test_blank_and_unknown_labels_are_skipped(run_eval, tmp_path):
    labels = ["a", "a", "b", "b", " ", "\u00a0", "Unknown", "No  Majority "]
    process = run_eval(write_table(tmp_path / "test.jsonl", {"text": TEXTS[:8], "label": labels}))
    assert "left out 4 rows" in process.stderr


def test_classification_with_500_labels_is_quick_and_matches_sklearn(
    evaluate, embed, tiny_model, tmp_path
):
    label_count = 500
    texts = [" ".join(random.choices(SENTENCE.split(), k=6)) for _ in range(9 * label_count)]
    array = embed(tiny_model, texts, "--method=va", precision="int8").astype(float)
    labels = np.arange(8 * label_count) % label_count
    model = LogisticRegression(tol=1e-10, max_iter=1000).fit(array[: len(labels)], labels)
    predictions = model.predict(array[len(labels) :])
    write_table(tmp_path / "train.csv", {"text": texts[: len(labels)], "label": labels})
    write_table(tmp_path / "test.csv", {"text": texts[len(labels) :], "label": predictions})

    start = os.times().children_user
    [result] = evaluate(tmp_path, "--method=va", "--threads=1")
    assert os.times().children_user - start < 10
    assert result["score"] >= 99.5  # The two best of 500 logits can tie within f32 rounding.


def test_multi_part_clustering_reports_harmonic_mean(evaluate, tmp_path):
    expected = {}
    for part, count in [("topic", 3), ("location", 5)]:
        texts, labels, expected[f"v_measure:{part}"] = generate_clusters(count)
        write_table(tmp_path / part / "test.jsonl", {"text": texts, "cluster": labels})
    expected["v_measure"] = stats.hmean(list(expected.values()))
    assert_scores(evaluate(tmp_path)[0], "v_measure", expected)


def test_multi_part_triplets_report_harmonic_mean(evaluate, get_vectors, tmp_path):
    expected = {}
    for part, instruction in [
        ("intent", FOOD_INSTRUCTION),
        ("emotion", "How does the customer feel?"),
    ]:
        rows = [random.sample(TEXTS, 3) for _ in range(30)] + [[TEXTS[0], TEXTS[1], TEXTS[1]]]
        table = pd.DataFrame(rows, columns=["anchor", "positive", "negative"])
        write_table(tmp_path / f"{part}.jsonl", table)
        vector = get_vectors(instruction)
        is_positive_closer = [vector[a] @ vector[p] > vector[a] @ vector[n] for a, p, n in rows]
        expected[f"triplet_accuracy:{part}"] = np.mean(is_positive_closer)
    expected["triplet_accuracy"] = stats.hmean(list(expected.values()))
    assert_scores(
        evaluate(tmp_path, f"--aspect=intent={FOOD_INSTRUCTION}")[0], "triplet_accuracy", expected
    )


def test_aspect_score_matches_reference(evaluate, get_vectors, tmp_path):
    rows = [
        {"text": text, "labels": {"food": random.choice("abc"), "service": random.choice([1, 2])}}
        for text in random.choices(TEXTS[:25], k=40)
    ]
    unusable_labels = [{"food": "unknown", "service": 1}, {"food": "a"}]
    write_table(
        tmp_path / "all.jsonl",
        rows + [{"text": "x", "labels": labels} for labels in unusable_labels],
    )

    def compute_win_rate(anchor, target, vector):
        def get_cosines_sharing_only(name):
            return [
                vector[anchor["text"]] @ vector[row["text"]]
                for row in rows
                if dict(row["labels"].items() & anchor["labels"].items()).keys() == {name}
            ]

        other = "service" if target == "food" else "food"
        return np.greater.outer(
            get_cosines_sharing_only(target), get_cosines_sharing_only(other)
        ).mean()

    expected = {
        f"aspect_score:{name}": np.mean(
            [compute_win_rate(row, name, get_vectors(instruction)) for row in rows]
        )
        for name, instruction in [("food", FOOD_INSTRUCTION), ("service", SERVICE_INSTRUCTION)]
    }
    expected["aspect_score"] = stats.hmean(list(expected.values()))
    assert_scores(evaluate(tmp_path, *ASPECTS)[0], "aspect_score", expected)
