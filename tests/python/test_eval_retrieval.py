"""`forevec eval` on retrieval and reranking tasks, against trec_eval and mteb."""

import random

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

from eval_tasks import (
    ASPECTS,
    FOOD_INSTRUCTION,
    SERVICE_INSTRUCTION,
    TEXTS,
    assert_scores,
    write_table,
)

pytestmark = pytest.mark.usefixtures("seed_random")


class Collection:
    """Documents with many score ties, whose lexicographic id order differs from file order."""

    def __init__(self, directory, **query_columns):
        self.directory = directory
        self.documents = {
            str(index): text for index, text in enumerate(random.choices(TEXTS[:50], k=130))
        }
        self.queries = {f"q{index}": text for index, text in enumerate(TEXTS[50:62])}
        title_and_body = {key: text.split(" ", 1) for key, text in self.documents.items()}
        corpus = [{"_id": key, "title": a, "text": b} for key, (a, b) in title_and_body.items()]
        write_table(directory / "corpus.jsonl.gz", corpus)
        queries = [{"_id": key, "text": text} | query_columns for key, text in self.queries.items()]
        write_table(directory / "queries.jsonl", [*queries, queries[0] | {"_id": "not judged"}])

    def write_qrels(self, name="qrels", qrels=None):
        qrels = qrels or {
            query: {key: random.randrange(4) for key in random.sample(list(self.documents), 20)}
            for query in self.queries
        }
        rows = [(query, *pair) for query, grades in qrels.items() for pair in grades.items()]
        table = pd.DataFrame(rows, columns=["query-id", "corpus-id", "score"])
        write_table(self.directory / name / "test.tsv", table)
        return qrels

    def search(self, target, document_vectors, candidates=None):
        return {
            query: {
                key: target[text] @ document_vectors[self.documents[key]]
                for key in (candidates[query] if candidates else self.documents)
            }
            for query, text in self.queries.items()
        }


def compute_trec_metrics(qrels, run, *names):
    measures = {"map": "map", "mrr": "recip_rank"}
    measures |= {f"ndcg@{k}": f"ndcg_cut_{k}" for k in (5, 10)}
    measures |= {f"recall@{k}": f"recall_{k}" for k in (10, 100)}
    scores = pytrec_eval.RelevanceEvaluator(qrels, set(measures.values())).evaluate(run).values()
    return {name: np.mean([score[measures[name]] for score in scores]) for name in names}


def compute_bm25(documents, query):
    """FTS5's BM25 formula. No two test words have the same stem."""
    scores = {}
    for word in query.split():
        matching_ids = [key for key, text in documents.items() if word in text.split()]
        idf = np.log((len(documents) - len(matching_ids) + 0.5) / (len(matching_ids) + 0.5))
        for key in matching_ids:  # All documents are equally long, and no word repeats.
            scores[key] = scores.get(key, 0) + max(idf, 1e-6)
    return scores


def test_retrieval_metrics_match_trec_eval(run_eval, evaluate, get_vectors, tmp_path):
    collection = Collection(tmp_path)
    qrels = collection.write_qrels()
    dense, keywords = evaluate(tmp_path, "-i", FOOD_INSTRUCTION)
    names = ["ndcg@10", "recall@10", "recall@100", "mrr", "map"]
    actual = collection.search(get_vectors(FOOD_INSTRUCTION), get_vectors(FOOD_INSTRUCTION))
    assert_scores(dense, "ndcg@10", compute_trec_metrics(qrels, actual, *names))

    assert keywords["method"] == "bm25"
    actual = {
        key: compute_bm25(collection.documents, text) for key, text in collection.queries.items()
    }
    assert keywords["score"] == pytest.approx(
        100 * compute_trec_metrics(qrels, actual, *names)["ndcg@10"], abs=0.1
    )
    assert "of 130 documents, which raises the scores" in run_eval(tmp_path, "--limit=2").stderr


def test_facets_rank_only_the_judged_documents(evaluate, get_vectors, tmp_path):
    collection = Collection(tmp_path, facet="food")
    qrels = collection.write_qrels()
    actual = collection.search(get_vectors(FOOD_INSTRUCTION), get_vectors(FOOD_INSTRUCTION), qrels)
    assert_scores(
        evaluate(tmp_path, ASPECTS[0])[0],
        "map",
        compute_trec_metrics(qrels, actual, "map", "ndcg@10"),
    )


def test_reranking_counts_a_tie_against_the_positive(evaluate, get_vectors, tmp_path):
    rows, qrels, actual = [], {}, {}
    for query in TEXTS[:10]:
        texts = random.choices(TEXTS[10:16], k=9)
        rows.append({"query": query, "positive": texts[:3], "negative": texts[3:]})
        qrels[query] = dict.fromkeys("012", 1)
        actual[query] = {
            str(index): get_vectors()[query] @ get_vectors()[t] for index, t in enumerate(texts)
        }
    write_table(tmp_path / "test.jsonl", [*rows, rows[0] | {"negative": []}])
    assert_scores(evaluate(tmp_path)[0], "map", compute_trec_metrics(qrels, actual, "map", "mrr"))


def get_rank(scores, document):
    order = sorted(scores, key=lambda key: (scores[key], key), reverse=True)
    return [*order, document].index(document) + 1


def write_changed_qrels(collection):
    """Returns the original qrels and, per query, the documents that do and do not stay relevant."""
    original = collection.write_qrels("qrels_og")
    changed = {
        query: {key: grade * random.randrange(2) for key, grade in grades.items()}
        for query, grades in original.items()
    }
    collection.write_qrels("qrels_changed", changed)
    still_relevant = {
        query: [key for key in grades if grades[key]] for query, grades in changed.items()
    }
    newly_irrelevant = {
        q: [k for k in g if g[k] and k not in still_relevant[q]] for q, g in original.items()
    }
    return original, still_relevant, newly_irrelevant


def compute_macro_average(documents, value):
    return np.mean([np.mean([value(q, key) for key in keys]) for q, keys in documents.items()])


def test_followir_metrics_match_reference(evaluate, get_vectors, tmp_path):
    collection = Collection(
        tmp_path, instruction_og=FOOD_INSTRUCTION, instruction_changed=SERVICE_INSTRUCTION
    )
    qrels, _, newly_irrelevant = write_changed_qrels(collection)
    top_ranked = {query: random.sample(list(collection.documents), 90) for query in qrels}
    write_table(
        tmp_path / "top_ranked.jsonl",
        [{"qid": q, "pid": key} for q in top_ranked for key in top_ranked[q]],
    )
    before, after = (
        collection.search(get_vectors(i), get_vectors(), top_ranked)
        for i in (FOOD_INSTRUCTION, SERVICE_INSTRUCTION)
    )

    def compute_p_mrr(query, document):
        o, c = get_rank(before[query], document), get_rank(after[query], document)
        return c / o - 1 if o >= c else 1 - o / c

    expected = compute_trec_metrics(qrels, before, "map", "ndcg@5") | {
        "p_mrr": compute_macro_average(newly_irrelevant, compute_p_mrr)
    }
    assert_scores(evaluate(tmp_path)[0], "p_mrr", expected)


@pytest.mark.parametrize(
    "recipe", [["--method=aligned-wva"], ["--method=va", "--layers=0"]], ids=["aligned-wva", "va"]
)
def test_p_mrr_matches_mteb(evaluate, embed, tiny_model, tmp_path, recipe):
    """Duplicate texts tie exactly, and both implementations break such ties by id. Layer 0's values
    depend only on the tokens, so `va` also ties texts that differ only in word order, up to
    rounding error. forevec's score must then lie between mteb's scores for the two extreme
    roundings.
    """
    from mteb._evaluators.retrieval_metrics import calculate_pmrr

    collection = Collection(
        tmp_path, instruction_og=FOOD_INSTRUCTION, instruction_changed=SERVICE_INSTRUCTION
    )
    _, _, newly_irrelevant = write_changed_qrels(collection)

    def embed_with_instruction(instruction):
        array = embed(tiny_model, TEXTS, "-i", instruction, *recipe, precision="int8")
        return dict(zip(TEXTS, array.astype(float), strict=True))

    document_vectors = embed_with_instruction("")
    before, after = (
        collection.search(embed_with_instruction(instruction), document_vectors)
        for instruction in (FOOD_INSTRUCTION, SERVICE_INSTRUCTION)
    )

    def compute_mteb_score(perturbation):
        """Adds `perturbation` to a document's original score and subtracts it afterwards."""

        def score(query, document):
            text = collection.documents[document]
            is_duplicate = {key: other == text for key, other in collection.documents.items()}
            original_scores = {
                key: value + perturbation * is_duplicate[key]
                for key, value in before[query].items()
            }
            other = {
                key: value - perturbation * is_duplicate[key] for key, value in after[query].items()
            }
            return calculate_pmrr(
                {"q-og": original_scores}, {"q-changed": other}, {"q": [document]}
            )

        return 100 * compute_macro_average(newly_irrelevant, score)

    actual = evaluate(tmp_path, *recipe)[0]["score"]
    if "--method=va" in recipe:
        low, high = compute_mteb_score(-1e-6), compute_mteb_score(1e-6)
        assert low - 1e-4 <= actual <= high + 1e-4
        assert high - low < 1
    else:
        original = {f"{query}-og": scores for query, scores in before.items()}
        changed = {f"{query}-changed": scores for query, scores in after.items()}
        assert actual == pytest.approx(
            100 * calculate_pmrr(original, changed, newly_irrelevant), abs=1e-4
        )


def test_infosearch_metrics_match_reference(evaluate, get_vectors, tmp_path):
    columns = {
        "instruction_og": "",
        "instruction_changed": FOOD_INSTRUCTION,
        "instruction_reversed": SERVICE_INSTRUCTION,
    }
    collection = Collection(tmp_path, **columns)
    _, still_relevant, newly_irrelevant = write_changed_qrels(collection)
    collection.write_qrels("qrels_reversed")
    runs = [
        collection.search(get_vectors(instruction), get_vectors())
        for instruction in columns.values()
    ]

    def compute_wise(query, document):
        o, i, r = (get_rank(run[query], document) for run in runs)
        cases = [
            (i <= o < r and o < len(still_relevant[query] + newly_irrelevant[query]) and i == 1, 1),
            (i <= o < r and o <= 20, (1 - abs(o - i) ** 0.5 / 20) / i**0.5),
            (i <= o < r, 0.01),
            (r < o < i, -1),
            (o <= i, (o - i) / i),
            (r <= o, (r - o) / o),
        ]
        return next(value for matches, value in cases if matches)

    def compute_sicr(query, document):
        o, i, r = (get_rank(run[query], document) for run in runs)
        so, si, sr = (run[query][document] for run in runs)
        return (i < o < r and si > so > sr) if o > 1 else (i == 1 < r and si >= so > sr)

    expected = {
        "wise": compute_macro_average(still_relevant, compute_wise),
        "sicr": compute_macro_average(still_relevant, compute_sicr),
    }
    assert_scores(evaluate(tmp_path)[0], "wise", expected)
