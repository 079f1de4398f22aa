"""bench/measurements.py: recording a benchmark's tables, and generating docs/measurements.md."""

import pytest

import measurements


@pytest.fixture
def run_benchmark(monkeypatch, tmp_path):
    """Returns a function that records one table per keyword, as `./dev bench COMMAND` would."""
    monkeypatch.setattr(measurements, "RUN_DIRECTORY", tmp_path / "runs")
    monkeypatch.setattr(measurements, "RESULTS_DIRECTORY", tmp_path / "results")
    monkeypatch.setattr(measurements, "PAGE_PATH", tmp_path / "page.md")

    def record_tables(command, **scores):
        monkeypatch.setenv("FOREVEC_BENCH_COMMAND", command)
        monkeypatch.setattr(measurements, "recorded_tables", [])
        for title, score in scores.items():
            measurements.record_table(title, "One run.", [{"set": "a"}, {"score": score}])

    return record_tables


def test_committed_page_equals_generated_page():
    page = measurements.PAGE_PATH.read_text()
    assert page == measurements.format_page(), "run ./dev bench save"


def test_save_replaces_only_tables_with_same_title(run_benchmark):
    run_benchmark("speed", first="1.5", second="2.5")
    measurements.main(["speed"])
    run_benchmark("speed --data /home/user/sets --model=/models/tiny --model a/b", first="3.5")
    assert "3.5" not in measurements.format_page()

    measurements.main(["speed"])
    _, first, second = measurements.PAGE_PATH.read_text().split("### ")
    assert "`./dev bench speed --data sets --model=tiny --model a/b`" in first
    assert first.endswith("| set | score |\n| --- | --- |\n| a |  |\n|  | 3.5 |\n\n")
    assert "`./dev bench speed`" in second
    assert "| 2.5 |" in second


def test_script_outside_dev_records_no_run_to_save(run_benchmark, capsys):
    run_benchmark("", first="1.5")
    assert "1.5" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="bench speed` first"):
        measurements.main(["speed"])
