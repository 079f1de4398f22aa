"""An index under corruption, killed jobs, a full disk and concurrent processes."""

import resource
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from index_runner import PROBLEM_INSTRUCTION, QUERY, TEXTS, generate_rows, write_csv

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"


def test_invalid_index_file_is_rejected_and_unmodified(index, populated_index):
    assert "no index" in index.get_error("search", "a")
    index.path.write_text("id,text\n" * 100)
    assert "not a forevec index" in index.get_error("index", TICKETS)
    assert index.path.read_text() == "id,text\n" * 100

    index.path.unlink()
    index.sql("CREATE TABLE accounts(name)")
    assert "not a forevec index" in index.get_error("index", TICKETS)

    shutil.copy(populated_index.path, index.path)
    index.sql("UPDATE blocks SET vectors = zeroblob(length(vectors))")
    assert "corrupt" in index.get_error("search", "--like=0001")
    index.sql("PRAGMA user_version = 3")
    assert "format 3" in index.get_error("search", "a")
    index.path.write_bytes(populated_index.path.read_bytes()[:50_000])
    assert "corrupt" in index.get_error("search", "a")


CORRUPTIONS = [
    "UPDATE blocks SET vectors = zeroblob(length(vectors))",
    "UPDATE blocks SET rows = zeroblob(length(rows))",
    "DELETE FROM blocks WHERE position = 1",
    "UPDATE rows SET text = upper(text)",
]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corruption_fails_export_search_and_vector_reuse(
    index, populated_index, tmp_path, corruption
):
    shutil.copy(populated_index.path, index.path)
    index.sql(corruption)
    assert "corrupt" in index.get_error("index", "--export", tmp_path / "out.parquet")
    assert not (tmp_path / "out.parquet").exists()
    assert "corrupt" in index.get_error("search", "--like=0001")
    assert "corrupt" in index.get_error("index", "--text", TEXTS[-1])


@pytest.mark.parametrize(
    "corruption",
    [
        "UPDATE keyword_blocks SET postings = zeroblob(length(postings))",
        "DELETE FROM keyword_blocks WHERE position = 1",
    ],
)
def test_corrupt_keywords_fail_a_search(index, populated_index, corruption):
    shutil.copy(populated_index.path, index.path)
    index.sql(corruption)
    assert "corrupt" in index.get_error("search", QUERY, "--mode=keyword")


@pytest.fixture
def start_indexing(executable_path, environment, index, tiny_model, tmp_path):
    """Starts a process that indexes 4,000 rows, each prefixed with `name`."""
    jobs = []

    def run(name, *arguments, **options):
        rows = [row | {"text": f"{name} {row['text']}"} for row in generate_rows(4000, words=6)]
        file = write_csv(tmp_path / f"{name}.csv", rows)
        recipe = ["-m", tiny_model, "--template=plain", "--layers=0", "--threads=1"]
        command = [executable_path, "index", file, *recipe, "--db", index.path, *arguments]
        jobs.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, **options))
        return jobs[-1]

    yield run
    for job in jobs:
        job.kill()
        job.communicate()


def count_consistent_rows(index):
    """Returns the row count, after checking that every row has its keywords and vector."""
    rows = index.add()["rows"]
    assert index.sql("PRAGMA integrity_check") == [("ok",)]
    assert len(index.search_keyword_texts("a b")) == rows
    assert len(index.ids("a", "--mode=dense", "-k", 9999)) == rows
    return rows


@pytest.mark.parametrize("commit_count", [1, 3, 6])
def test_killed_indexing_job_resumes(index, start_indexing, commit_count):
    job = start_indexing("a")
    journal = index.path.with_name("index.db-journal")
    for should_exist in [True, False] * (commit_count - 1) + [True]:
        while journal.exists() != should_exist and job.poll() is None:
            time.sleep(0.0002)
    job.kill()
    job.wait()
    assert count_consistent_rows(index) <= 4000
    assert start_indexing("a").wait() == 0
    assert count_consistent_rows(index) == 4000


FORMAT_1_SCHEMA = """
    DROP TABLE keyword_blocks; DROP TABLE documents; DROP TABLE instruction_model;
    DROP INDEX passages_by_digest;
    ALTER TABLE passages DROP digest; ALTER TABLE passages DROP heading;
    ALTER TABLE passages DROP start_line; ALTER TABLE passages DROP end_line;
    ALTER TABLE settings DROP needs_instruction_model; ALTER TABLE settings DROP revision;
    ALTER TABLE aspects DROP model; ALTER TABLE embedder DROP model;
    CREATE INDEX rows_by_digest ON rows(digest);
    CREATE VIRTUAL TABLE keywords USING fts5(text, content = '');
    INSERT INTO keywords(rowid, text) SELECT number, text FROM rows;
    PRAGMA user_version = 1
"""


def test_killed_migration_leaves_format_1_and_the_rerun_completes_it(index, start_indexing):
    assert start_indexing("a").wait() == 0
    expected = index.search("word1 word2")
    with closing(sqlite3.connect(index.path)) as database:
        database.executescript(FORMAT_1_SCHEMA)
        # This read lock keeps the migration from committing before it is killed.
        database.execute("BEGIN").execute("SELECT * FROM settings")
        job = start_indexing("a")
        while not index.path.with_name("index.db-journal").exists():
            assert job.poll() is None
            time.sleep(0.001)
        job.kill()
        job.wait()
    assert (index.search("word1 word2"), index.add()["format"]) == (expected, 1)
    assert start_indexing("a").wait() == 0
    assert (index.search("word1 word2"), index.add()["format"]) == (expected, 2)
    assert count_consistent_rows(index) == 4000


def test_disk_full_error_preserves_committed_rows(index, start_indexing):
    job = start_indexing(
        "a", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [700_000] * 2)
    )
    assert job.wait() == 1
    assert b"index.db" in job.stderr.read()
    assert 0 < count_consistent_rows(index) < 4000
    assert start_indexing("a").wait() == 0
    assert count_consistent_rows(index) == 4000


def test_killed_removal_keeps_index_consistent_and_rerun_erases_text(
    index, start_indexing, executable_path
):
    assert start_indexing("a").wait() == start_indexing("zebra").wait() == 0
    arguments = ["index", "--remove-source=zebra.csv", "--db", index.path]
    job = subprocess.Popen([executable_path, *arguments], stderr=subprocess.DEVNULL)
    journal = index.path.with_name("index.db-journal")
    for is_present in (True, False):
        while journal.exists() != is_present and job.poll() is None:
            time.sleep(0.0002)
    job.kill()
    job.wait()
    assert index.sql("PRAGMA integrity_check") == [("ok",)]
    if index.sql("SELECT 1 FROM files WHERE source = 'zebra.csv'"):
        index.add("--remove-source=zebra.csv")
    assert count_consistent_rows(index) == 4000
    assert b"zebra" not in index.path.read_bytes()


def test_write_truncates_stale_bytes_after_last_page(index, populated_index):
    index.path.write_bytes(populated_index.path.read_bytes() + b"zebra..." * 100 * 1024)
    index.add("--text=new")
    assert b"zebra" not in index.path.read_bytes()
    assert index.sql("PRAGMA integrity_check") == [("ok",)]


def test_concurrent_indexing_and_search_succeed(index, start_indexing, tmp_path):
    jobs = [start_indexing("a"), start_indexing("b", "-i", PROBLEM_INSTRUCTION)]
    while any(job.poll() is None for job in jobs):
        if index.path.exists():
            index.search("word1", "-k", 1)
        time.sleep(0.2)
    assert [job.returncode for job in jobs] == [0, 0]
    assert count_consistent_rows(index) == 8000
    assert len(index.ids("a", "-i", PROBLEM_INSTRUCTION, "-k", 9999)) == 8000
    assert [path.name for path in tmp_path.glob("index.db*")] == ["index.db"]
