"""`./dev bench papers`, with small local tasks instead of mteb's downloads."""

import functools
import json

import mteb
import pytest
from datasets import Dataset, DatasetDict
from mteb._evaluators.retrieval_metrics import evaluate_p_mrr_change
from mteb.mocks.mock_tasks import MockInstructionRetrieval, MockSTSTask
from scipy.stats import spearmanr

import reproduce
from forevec import Embedder

PAIRS = {
    "sentence1": [f"The parcel came {days} days late." for days in range(8)],
    "sentence2": [f"{'very ' * days}cold food" for days in range(8)],
    "score": [0, 0.3, 0.1, 0.9, 0.5, 0.7, 1, 0.2],
}


class Similarity(MockSTSTask):
    def load_data(self, **options):
        self.dataset = DatasetDict(test=Dataset.from_dict(PAIRS))
        self.data_loaded = True


class FollowIR(MockInstructionRetrieval):
    metadata = MockInstructionRetrieval.metadata.model_copy(update={"main_score": "p-MRR"})

    def load_data(self, **options):
        super().load_data()
        queries = {"id": ["1-og", "1-changed"], "text": ["test"] * 2, "instruction": ["Any", "No"]}
        qrels = {"1-og": {"d1": 1, "d2": 1}, "1-changed": {"d1": 1, "d2": 0}}
        self.dataset["default"]["test"] |= {
            "queries": Dataset.from_dict(queries),
            "relevant_docs": qrels,
        }

    def task_specific_scores(self, scores, qrels, results, hf_split, hf_subset):
        return evaluate_p_mrr_change(qrels, results, {"1": ["d2"]}, self.k_values)


@pytest.fixture
def run_reproduce(monkeypatch, tmp_path, capsys):
    """Runs the script and returns forevec's and the paper's scores for each row."""
    get_real_task = reproduce.get_english_task

    def get_local_task(name):
        assert get_real_task(name).hf_subsets in (["default"], ["en-en"])
        return FollowIR() if name in reproduce.FOLLOWIR else Similarity()

    monkeypatch.setattr(reproduce, "get_english_task", get_local_task)
    cache = mteb.ResultCache(tmp_path)
    monkeypatch.setattr(mteb, "evaluate", functools.partial(mteb.evaluate, cache=cache))

    def run_script(*arguments):
        reproduce.main([str(argument) for argument in arguments])
        lines = capsys.readouterr().out.splitlines()
        rows = [map(str.strip, line.split("|")[1:-1]) for line in lines if line.startswith("|")]
        return {name: list(filter(None, figures)) for name, *figures in rows}

    return run_script


def compute_similarity_score(embedder):
    first, second = embedder.encode(PAIRS["sentence1"]), embedder.encode(PAIRS["sentence2"])
    return f"{100 * spearmanr((first * second).sum(axis=1), PAIRS['score']).statistic:.2f}"


def test_value_aggregation_reports_scores_for_all_tasks(run_reproduce, tiny_model):
    rows = run_reproduce("va", "-m", tiny_model)
    score = compute_similarity_score(Embedder(tiny_model, method="va"))
    assert rows["SciFact nDCG@10"] == [score, "54.58"]
    assert [rows[task] for task in reproduce.VA_TASKS] == [[score]] * 14


def test_aligned_wva_with_future_template_shows_the_authors_mean(run_reproduce, tiny_model):
    rows = run_reproduce("va", "-m", tiny_model, "--method=aligned-wva-paper", "--template=future")
    score = compute_similarity_score(
        Embedder(tiny_model, method="aligned-wva-paper", template="future")
    )
    assert rows["14 MTEB tasks"] == [score, "54.55 (Qwen3-8B: 58.21)"]


def test_instemb_reports_scores_for_all_task_groups(run_reproduce, tiny_model, tmp_path):
    files = [tmp_path / f"{name}.jsonl" for name in "abc"]
    pairs = [dict(zip(PAIRS, row, strict=True)) for row in zip(*PAIRS.values(), strict=True)]
    for file in files:
        file.write_text("\n".join(map(json.dumps, pairs)))
    rows = run_reproduce("instemb", "-m", tiny_model, "--instruction-tasks", *files)
    score = compute_similarity_score(Embedder(tiny_model))
    assert rows["instruction tasks"] == [score, "67.08 (MSE), 65.48 (KL)"]
    assert rows["generic tasks"][0] == score
    assert rows["FollowIR score"] == ["100.00", "28.5 (MSE)"]  # Both documents are relevant.
    assert rows["FollowIR p-MRR"][0] in ("-50.00", "0.00", "50.00")
