"""How `forevec eval` detects the kind of a task, and rejects a malformed one."""

import itertools

import pytest

from eval_tasks import ASPECTS, TEXTS, write_table
from public_data import DATA_ORIGINS, get_public_data_directory

PAIRS_HEADER = "sentence1,sentence2,score\n"
QRELS_HEADER = "query-id\tcorpus-id\tscore\n"
BEIR = {"corpus.csv": "_id,text\nd,a\n", "queries.csv": "_id,text\nq,b\n"}
LABELLED_FILES = {"test.csv": "text,label,x\na,1,1\nb,1,1\nc,2,2\n"}


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"notes.md": ""}, [], "is no task"),
        ({"test.csv": "a,b\n1,2\n"}, [], 'it has "a", "b"'),
        ({"test.csv": PAIRS_HEADER}, [], "has no rows"),
        ({"test.csv": PAIRS_HEADER, "test.jsonl": ""}, [], "move one"),
        ({"test.csv": PAIRS_HEADER + "a,b,1\nc,d,1\n"}, [], "the same score (1) for every pair"),
        ({"test.csv": PAIRS_HEADER + "a,b,1\nc,d,nan\n"}, [], 'line 3 has "nan"'),
        (
            {"test.csv": PAIRS_HEADER + "a,b,1\nc,,2\n"},
            [],
            'line 3 has nothing in the column "sentence2"',
        ),
        ({"test.csv": PAIRS_HEADER + "a,a,1\nb,b,2\n"}, [], "the same cosine for every pair"),
        ({"test.csv": PAIRS_HEADER + "a,b,1\nc,d,2\n"}, ["--limit=1"], "as --limit samples it"),
        ({"test.csv": "sentence1,sentence2,label\na,b,2\n"}, [], "a pair's is 0 or 1"),
        ({"test.csv": "text,label\na,1\nb,1\n"}, [], 'only one label, "1"'),
        ({"test.csv": "text,label\na,1\nb,2\n"}, [], "another label for every text"),
        ({"test.jsonl": '{"text": "a", "labels": {"food": 1}}'}, [], 'choose from "food"'),
        (LABELLED_FILES | {"train.csv": "text,label\na,1\n"}, [], 'no example of the label "2"'),
        (LABELLED_FILES, ["--aspect=label=A?", "--aspect=x=B?"], "no text that shares only"),
        (LABELLED_FILES, ["--aspect=lable=A?"], 'names "lable", but no task has'),
        (LABELLED_FILES, ["--aspect=label"], "must be NAME=INSTRUCTION"),
        (LABELLED_FILES, ["--aspect=label=A?", "-i", "B?"], "--instruction would not be used"),
        (LABELLED_FILES, ["--template={text}", "-i", "B?"], "no instruction placeholder"),
        (LABELLED_FILES, ["--method=va", "--method=best"], 'unknown method "best"'),
        (
            {"test.csv": f"text,label\na,1\nb,1\n{'c ' * 99},2\n"},
            ["--max-tokens=40", "--overflow=error"],
            "test.csv: line 4",
        ),
        ({"test.jsonl": '{"query": "a", "positive": [], "negative": ["b"]}'}, [], "no query with"),
        (BEIR, [], "there are no judgements"),
        (BEIR | {"qrels/test.tsv": QRELS_HEADER + "q\td\t0\n"}, [], "no judgement above 0"),
        (
            BEIR | {"qrels/test.tsv": QRELS_HEADER + "q\tx\t1\n"},
            [],
            'line 2 names the document "x"',
        ),
        (BEIR | {"qrels/test.tsv": QRELS_HEADER + "x\td\t1\n"}, [], 'line 2 names the query "x"'),
        (BEIR | {"corpus.csv": "_id,text\nd,a\nd,b\n"}, [], 'line 3 has the id "d" of another'),
        (
            BEIR
            | {"queries.csv": "_id,text,instruction_og,instruction_changed\nq,b,c,d\n"}
            | {f"qrels_{name}/test.tsv": QRELS_HEADER + "q\td\t1\n" for name in ("og", "changed")},
            [],
            "as p-MRR needs",
        ),
    ],
)
def test_malformed_task_is_rejected_with_cause(run_eval, tmp_path, files, options, message):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    process = run_eval(tmp_path, *options, status=2)
    assert message in process.stderr
    assert process.stdout == ""


def write_public_layouts(directory):
    """Writes generated rows with the file names and columns of each public data set."""
    rows = [{"text": text, "label": "ab"[index % 2]} for index, text in enumerate(TEXTS[:40])]
    pairs = [
        {"sentence1": TEXTS[index], "sentence2": TEXTS[-1 - index], "score": index / 4}
        for index in range(20)
    ]
    polarities = itertools.cycle(itertools.product(["Positive", "Negative"], repeat=2))
    reviews = [
        {"text": text, "labels": {"rating": "3", "food": food, "service": service}, "id": text}
        for text, (food, service) in zip(TEXTS[:12], polarities, strict=False)
    ]
    corpus = [{"_id": f"d{index}", "title": "a", "text": TEXTS[index]} for index in range(20)]
    qrels = [{"query-id": "q", "corpus-id": f"d{index}", "score": index % 2} for index in range(6)]
    tables = {
        "cranfield/queries.jsonl": [{"_id": "q", "text": TEXTS[20]}],
        "csfcube/queries.jsonl": [{"_id": "q", "facet": "method", "title": "a", "text": TEXTS[20]}],
        "stackoverflow-titles/all.jsonl.gz": rows,
    }
    for name in ("cranfield", "csfcube"):
        tables |= {f"{name}/corpus.jsonl.gz": corpus, f"{name}/qrels/test.tsv": qrels}
    for split in ("train", "dev", "test"):
        tables |= {
            f"stsb-zh/{split}.jsonl": pairs,
            f"sick-r/{split}.jsonl": [pair | {"entailment": "NEUTRAL"} for pair in pairs],
            f"trecqa/{split}.jsonl": [{"query": "a", "positive": ["b"], "negative": TEXTS[:3]}],
            f"tweet-emotion/{split}.jsonl": rows,
            f"cebab/{split}.jsonl": reviews,
        }
    for name, table in tables.items():
        write_table(directory / name, table)
    return directory


@pytest.mark.parametrize("origin", DATA_ORIGINS)
def test_task_kind_is_detected_for_public_datasets(evaluate, tmp_path, origin):
    kinds = {
        "stsb-zh": "similarity",
        "sick-r": "similarity",
        "cranfield": "retrieval",
        "csfcube": "reranking",
        "trecqa": "reranking",
        "tweet-emotion": "classification",
        "stackoverflow-titles": "clustering",
        "cebab": "aspects",
    }
    directory = (
        get_public_data_directory() if origin == "public" else write_public_layouts(tmp_path)
    )
    tasks = [directory / name for name in kinds]
    results = evaluate(*tasks, *ASPECTS, "--limit=10", "--max-tokens=180", "--overflow=cut")
    assert {result["task"]: result["kind"] for result in results} == kinds
