"""`forevec cluster`: its clusters and names, and saved clusters."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from forevec import Embedder, InputError
from forevec import cluster as cluster_texts

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"
WRONG, FEELING = "What went wrong?", "How does the customer feel?"


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


TEXTS = [row["text"] for row in read_csv(TICKETS)]


@pytest.fixture
def cluster(forevec, tiny_model):
    return lambda *arguments, **more: forevec("cluster", "-m", tiny_model, *arguments, **more)


@pytest.mark.parametrize("chosen", [[], ["--method=aligned-wva"]])
def test_groups_are_as_tight_as_scikit_learns(cluster, embed, tiny_model, chosen):
    options = ["-i", WRONG, "-i", FEELING, *chosen]
    rows = json.loads(cluster(TICKETS, *options, "-k", 4, "--precision=f32", "--json").stdout)
    vectors = embed(tiny_model, TEXTS, *options)
    for at, question in enumerate([WRONG, FEELING]):
        points = vectors[:, at] - vectors[:, at].mean(0)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        labels = np.array([row["cluster"] for row in rows if row["instruction"] == question])
        groups = [points[labels == label] for label in range(4)]
        inertia = sum(((group - group.mean(0)) ** 2).sum() for group in groups)
        assert inertia <= 1.02 * KMeans(4, n_init=20, random_state=0).fit(points).inertia_
        assert sorted(groups, key=len, reverse=True)[0] is groups[0]


def test_a_real_model_names_groups_by_its_answers(forevec, small_model):
    # A name made of the groups' words, and not by the model, would be in lower case.
    texts = [
        "We climbed the Eiffel Tower in Paris.",
        "A weekend of croissants in Paris.",
        "Cherry blossom and sushi in Tokyo.",
        "We got lost on the subway in Tokyo.",
    ]
    options = ["-m", small_model, "-i", "Which city is it about?", "-k", 2, "--json"]
    rows = json.loads(forevec("cluster", *(f"--text={text}" for text in texts), *options).stdout)
    assert [row["name"] for row in rows] == ["Paris", "Paris", "Tokyo", "Tokyo"]


def test_non_answers_form_a_last_cluster_that_k_does_not_count(tiny_model):
    texts = ["n/a", *TEXTS[:8], "None.", "-", "n/a"]
    grouping = cluster_texts(pl.Series(texts), WRONG, model=tiny_model, k=2)
    assert [group.is_non_answer for group in grouping.groups] == [False, False, True]
    assert np.flatnonzero(grouping.clusters == 2).tolist() == [0, 9, 10, 11]
    assert grouping.names[0] == "no answer"


def test_bare_no_is_an_answer_beside_a_bare_yes(tiny_model):
    grouping = cluster_texts(["Yes", "no", "n/a"], "Would you return?", model=tiny_model, k=2)
    assert [grouping.groups[index].is_non_answer for index in grouping.clusters] == [0, 0, 1]


def test_rows_have_answers_confidence_and_runner_up(tiny_model):
    embedder = Embedder(tiny_model, precision="f32")
    grouping = cluster_texts(pd.Series(TEXTS), WRONG, model=embedder, k=3)
    vectors, answers = embedder.encode_with_answers(TEXTS, WRONG)
    assert [[one["word"] for one in row] for row in grouping.answers] == [
        [one["word"] for one in row] for row in answers
    ]
    points = normalize(vectors - vectors.mean(0))
    members = [points[grouping.clusters == index] for index in range(3)]
    for group, own in zip(grouping.groups, members, strict=True):
        cosines = (own @ own.T)[np.triu_indices(len(own), 1)]
        assert group.cohesion == pytest.approx(np.sqrt(cosines.mean()), abs=1e-3)
    weights = np.exp(points @ normalize([own.sum(0) for own in members]).T / 0.16)
    assert grouping.confidences == pytest.approx(weights.max(1) / weights.sum(1), abs=1e-3)
    assert grouping.second_clusters.tolist() == weights.argsort(1)[:, -2].tolist()


@pytest.fixture
def saved(tiny_model, tmp_path):
    """A directory with three clusters of the first 30 tickets, and their grouping."""
    directory = tmp_path / "problems"
    return directory, cluster_texts(
        TEXTS[:30], WRONG, model=tiny_model, k=3, save_clusters=directory
    )


def edit_clusters(directory, edits):
    path = directory / "clusters.json"
    document = json.loads(path.read_text())
    for number, changes in edits.items():
        document["groupings"][0]["clusters"][number].update(changes)
    path.write_text(json.dumps(document))


def test_saved_clusters_keep_numbers_and_names_of_earlier_rows(forevec, saved):
    directory, earlier = saved
    rows = json.loads(forevec("cluster", TICKETS, "--clusters", directory, "--json").stdout)
    assert [row["cluster"] for row in rows[:30]] == earlier.clusters.tolist()
    assert [row["name"] for row in rows[:30]] == earlier.names
    assert {row["instruction"] for row in rows} == {WRONG}

    later = cluster_texts(TEXTS, clusters=directory)
    assert later.earlier_row_count == 30
    assert [one.earlier_size for one in later.groups[:3]] == [one.size for one in earlier.groups]
    assert later.is_new.tolist() == (later.clusters >= 3).tolist()


def test_rename_and_merge_apply_survive_an_update_and_can_be_undone(saved):
    directory, earlier = saved
    (directory / "notes.txt").write_text("notes")
    edit_clusters(directory, {0: {"merge_into": 2}, 2: {"name": "Größe"}})
    cluster_texts(TEXTS[:30], clusters=directory, save_clusters=directory)
    merged = cluster_texts(TEXTS[:30], clusters=directory)
    assert merged.clusters.tolist() == [index or 2 for index in earlier.clusters]
    assert (merged.groups[0].merged_into, merged.groups[0].size) == (2, 0)
    target = merged.groups[2]
    assert target.earlier_size == target.size == earlier.groups[0].size + earlier.groups[2].size
    assert [one.name for one in target.subclusters] == ["Größe", earlier.groups[0].name]
    assert (directory / "notes.txt").read_text() == "notes"

    edit_clusters(directory, {0: {"merge_into": None}})
    assert cluster_texts(TEXTS[:30], clusters=directory).names == [
        "Größe" if index == 2 else earlier.groups[index].name for index in earlier.clusters
    ]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({0: {"merge_into": 3}}, "numbered from 0 to 2"),
        ({0: {"merge_into": 1}, 1: {"merge_into": 0}}, "merge cluster 1 into itself"),
        ({0: {"name": " "}}, "must not be blank"),
        ({0: {"cluster": 1}}, "must stay 0"),
        ({0: {"merge": 1}}, "is not understood"),
        ({0: {"id": "other"}}, "not one of the clusters that were saved"),
    ],
)
def test_invalid_edit_is_rejected_with_its_cause(saved, edits, message):
    edit_clusters(saved[0], edits)
    with pytest.raises(InputError, match=message):
        cluster_texts(TEXTS, clusters=saved[0])


def test_saved_clusters_reject_conflicting_options(saved, tiny_model, tmp_path):
    directory, _ = saved
    for options, message in [
        ({"clusters": directory, "k": 2}, "omit -k"),
        ({"clusters": directory, "instruction": FEELING}, "saved with the instructions"),
        ({"clusters": directory, "method": "mean"}, "another model or recipe"),
        ({"clusters": tmp_path, "model": tiny_model}, "not a directory of saved clusters"),
        ({"save_clusters": directory, "model": tiny_model}, "already holds saved clusters"),
        ({"save_clusters": tmp_path, "model": tiny_model, "overwrite": True}, "does not hold"),
    ]:
        with pytest.raises(InputError, match=message):
            cluster_texts(TEXTS, **options)
    cluster_texts(TEXTS, model=tiny_model, k=2, save_clusters=directory, overwrite=True)
    assert len(cluster_texts(TEXTS, clusters=directory).groups) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cluster-state.bin", "", "is corrupt"),
        ("cluster-state.json", '{"format": 2}', "upgrade forevec"),
        ("clusters.json", '{"format": 1,}', "clusters.json is not valid JSON"),
    ],
)
def test_unreadable_saved_clusters_are_rejected(forevec, saved, name, content, message):
    (saved[0] / name).write_text(content)
    assert message in forevec("cluster", TICKETS, "--clusters", saved[0], status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", 41], "41 groups cannot be made of 40 different texts"),
        (["--clusters", "missing"], "not a directory of saved clusters"),
    ],
)
def test_a_wrong_call_is_refused_before_the_model_loads(forevec, tmp_path, arguments, message):
    process = forevec("cluster", TICKETS, "-m", tmp_path, *arguments, status=2, cwd=tmp_path)
    assert message in process.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_fault_in_a_text_names_its_line(cluster):
    texts = "short\nshort\n" + "long " * 200
    process = cluster("-", "--overflow=error", "--max-tokens=200", stdin=texts, status=2)
    assert "standard input: line 3" in process.stderr
