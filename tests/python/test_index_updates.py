"""Reindexing: source and row identity, stored reader options, and the data-loss guard."""

import json
import random
import shutil
from collections import Counter

import openpyxl
import pytest

import forevec as package
from index_runner import Index, generate_rows, get_change_counts, write_csv


@pytest.fixture(scope="module")
def empty_index(forevec, tiny_model, tmp_path_factory):
    index = Index(forevec, tmp_path_factory.mktemp("empty") / "index.db")
    index.add("--text=a", "-m", tiny_model, "--template=plain", "--layers=0")
    index.add("--remove-source", "")
    return index.path


@pytest.fixture
def index(forevec, empty_index, tmp_path):
    return Index(forevec, shutil.copy(empty_index, tmp_path / "index.db"))


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, texts in sheets.items():
        sheet = workbook.create_sheet(name)
        for text in ["text", *texts]:
            sheet.append([text])
    workbook.save(path)
    return path


def read_rows(index):
    return index.sql("SELECT source, id, text FROM rows ORDER BY source, id")


def read_texts(index):
    return sorted(text for *_, text in read_rows(index))


def assert_rejected(index, *arguments, counts, stdin=""):
    """Asserts that the run is rejected with `counts` and changes nothing, unless forced."""
    content = index.path.read_bytes()
    message = index.forevec("index", *arguments, "--db", index.path, stdin=stdin, status=2).stderr
    assert counts in message
    assert "--force" in message
    plan = index.add(*arguments, "--dry-run", stdin=stdin)
    assert counts in "".join(plan["requires_force"])
    assert index.path.read_bytes() == content
    assert (
        get_change_counts(index.add(*arguments, "--force", stdin=stdin))[:3]
        == get_change_counts(plan)[:3]
    )


def test_sheets_are_separate_sources(index, tmp_path):
    file = write_workbook(tmp_path / "b.xlsx", Jan=["a", "b"], Feb=["c"])
    index.add(file, "--sheet=jan")
    index.add(file, "--sheet=Feb")
    assert get_change_counts(index.add(file, "--sheet=JAN")) == [0, 0, 0, 0]
    assert read_rows(index) == [
        ("b.xlsx#Feb", "1", "c"),
        ("b.xlsx#Jan", "1", "a"),
        ("b.xlsx#Jan", "2", "b"),
    ]
    assert len(index.ids("--like=2", "--source=b.xlsx")) == 2

    write_workbook(file, Jan=["a", "b", "d"], Feb=["c", "e"])
    assert get_change_counts(index.add(file)) == [2, 0, 0, 2]
    moved = file.rename(tmp_path / "c.xlsx")
    assert get_change_counts(index.add(tmp_path, "--sheet=Jan")) == [0, 0, 0, 0]
    assert index.add("--remove-source=c.xlsx#Feb")["rows"] == 3
    index.add(moved, "--sheet=Feb")
    assert index.add("--remove-source", moved)["rows"] == 0


def test_default_sheet_is_the_same_source_when_named_later(index, tmp_path):
    file = write_workbook(tmp_path / "b.xlsx", Jan=["a", "b"])
    index.add(file)
    write_workbook(file, Jan=["a", "b"], Feb=["a", "b", "c"])
    assert get_change_counts(index.add(file, "--sheet=Feb")) == [3, 0, 0, 1]
    assert index.add(file)["unchanged"] == 5
    assert get_change_counts(index.add(file, "--sheet=Jan")) == [0, 0, 0, 0]


def test_keep_missing_accumulates_rows_without_ids(index, tmp_path):
    file = tmp_path / "week.csv"
    index.add(write_lines(file, "text,day", "late,1", "lost,2"))
    write_lines(file, "text,day", "cold,8", "late,9")
    assert get_change_counts(index.add(file, "--keep-missing")) == [2, 0, 0, 1]
    assert get_change_counts(index.add(file, "--keep-missing")) == [0, 0, 0, 0]
    assert read_texts(index) == ["cold", "late", "late", "lost"]


def test_keep_missing_with_restarted_ids_requires_force(index, tmp_path):
    file = tmp_path / "week.csv"
    index.add(write_lines(file, "text", *(f"old{number}" for number in range(9))))
    write_lines(file, "id,text", "1,cold", "2,late")
    assert_rejected(index, file, "--keep-missing", counts="of 9 rows, 0 would be removed and 2")


def test_index_moved_into_a_subdirectory_keeps_the_files_above_it(index, tmp_path):
    for name in ["a.md", "docs/1.md", "docs/2.md", "docs/3.md"]:
        write_lines(tmp_path / name, name)
    index.add(tmp_path)
    index.path = index.path.rename(tmp_path / "docs" / "index.db")
    assert index.add(tmp_path / "docs")["rows"] == 4


def test_rows_without_ids_keep_their_ids_and_removed_ids_are_not_reused(index, tmp_path):
    file = tmp_path / "rows.csv"
    index.add(write_lines(file, "text,tag", "a,x", "b,x", "c,x"))
    assert get_change_counts(
        index.add(write_lines(file, "text,tag", "d,x", "a,x", "b,x", "c,x"))
    ) == [
        1,
        0,
        0,
        1,
    ]
    assert get_change_counts(index.add(write_lines(file, "text,tag", "c,x", "b,y", "a,x"))) == [
        0,
        1,
        1,
        0,
    ]
    index.add(write_lines(file, "text,tag", "e,x", "c,x", "b,y", "a,x"))
    assert [row[1:] for row in read_rows(index)] == [("1", "a"), ("2", "b"), ("3", "c"), ("5", "e")]


def test_random_edits_of_a_file_without_ids_match_a_multiset_model(index, tmp_path):
    generator = random.Random(0)
    api = package.Index(index.path)
    expected = Counter()
    for _ in range(40):
        lines = generator.choices("abcdefgh", k=generator.randrange(1, 12))
        keep_missing = generator.random() < 0.3
        removed = Counter() if keep_missing else expected - Counter(lines)
        added = Counter(lines) - expected
        old_rows = set(read_rows(index))

        file = write_lines(tmp_path / "rows.txt", *lines)
        summary = api.add_files(file, keep_missing=keep_missing, force=True)
        assert (summary.added, summary.removed) == (added.total(), removed.total())
        assert bool(summary.requires_force) == (2 * removed.total() > expected.total())
        assert len(old_rows - set(read_rows(index))) == removed.total()
        expected = expected - removed + added
        assert Counter(read_texts(index)) == expected


@pytest.mark.parametrize(
    ("lines", "counts"),
    [
        ([], "3 would be removed and 0 replaced"),
        (["id,text"], "3 would be removed and 0 replaced"),
        (["id,text", "1,a"], "2 would be removed and 0 replaced"),
        (["id,text", "1,x", "2,y", "3,z"], "0 would be removed and 3 replaced"),
        (["id,text", "7,x", "8,y", "9,z"], "3 would be removed and 0 replaced"),
        (["id,text", "1,", "2,", "3,c"], "0 would be removed and 2 replaced"),
    ],
)
def test_losing_most_of_a_file_requires_force(index, tmp_path, lines, counts):
    index.add(write_lines(tmp_path / "a.csv", "id,text", "1,a", "2,b", "3,c"))
    other = write_csv(tmp_path / "other.csv", generate_rows(20))
    file = write_lines(tmp_path / "a.csv", *lines)
    assert_rejected(index, other, file, "-i", "Why?", counts=f'"a.csv": of 3 rows, {counts}')


def test_changing_every_column_value_or_half_of_the_rows_needs_no_force(index, tmp_path):
    file = tmp_path / "a.csv"
    index.add(write_lines(file, "id,text,state", "1,a,open", "2,b,open"))
    assert index.add(write_lines(file, "id,text,state", "1,a,done", "2,b,done"))["changed"] == 2
    assert index.add(write_lines(file, "id,text,state", "1,a,done"))["removed"] == 1


@pytest.mark.parametrize(
    ("pattern", "counts"),
    [
        ("sub/*.md", 'sub": of 2 files, 2 would be removed'),
        ("**/*.*", 'notes": of 6 files, 6 would be removed'),
        ("table.csv", "of 3 rows, 3 would be removed"),
    ],
)
def test_emptying_a_directory_or_deleting_a_table_requires_force(index, tmp_path, pattern, counts):
    notes = tmp_path / "notes"
    for name in ("a", "b", "c", "sub/d", "sub/e"):
        write_lines(notes / f"{name}.md", name)
    write_csv(notes / "table.csv", generate_rows(3))
    index.add(notes)
    for path in notes.glob(pattern):
        path.unlink()
    assert_rejected(index, notes, counts=counts)


def test_emptying_a_document_or_replacing_most_documents_requires_force(index, tmp_path):
    files = [
        write_lines(tmp_path / "notes" / f"{name}.md", f"note {name} {name}s") for name in "abcd"
    ]
    index.add(tmp_path / "notes")
    for file in files:
        file.write_text(file.read_text() + "an appendix")
    assert index.add(tmp_path / "notes")["changed"] == 4
    for file in files:
        file.write_text("unrelated")
    assert_rejected(index, tmp_path / "notes", counts="0 would be removed and 4 replaced")
    assert_rejected(index, write_lines(files[0]), counts="0 would be removed and 1 replaced")


@pytest.mark.parametrize("name", ["rows.txt", "notes.md"])
def test_index_moved_beside_another_file_of_the_same_name_requires_force(index, tmp_path, name):
    original = write_lines(tmp_path / name, "one", "two")
    index.add(original)
    other = write_lines(tmp_path / "other" / name, "three", "four")
    moved = Index(index.forevec, index.path.rename(other.with_name("index.db")))
    assert moved.add(original, other, "--dry-run")["requires_force"] == []
    assert_rejected(moved, other, counts=f'they came from "{original}"')


def test_index_moved_with_its_files_updates_them(index, tmp_path):
    project = tmp_path / "project"
    write_lines(project / "notes.md", "one two three")
    index.path = index.path.rename(project / "index.db")
    index.add(project)
    project = project.rename(tmp_path / "moved")
    index.path = project / "index.db"
    write_lines(project / "notes.md", "one two four")
    assert get_change_counts(index.add(project)) == [0, 1, 0, 1]


def test_renamed_file_keeps_its_rows_and_options_and_a_copy_is_a_new_source(index, tmp_path):
    file = write_lines(tmp_path / "a.csv", "key,body,tag,tag", "k1,one,x,y", "k2,two,x,z")
    index.add(file, "--column=body", "--id-column=key")
    summary = index.add(file.rename(tmp_path / "b.csv"))
    assert get_change_counts(summary) == [0, 0, 0, 0]
    assert [source["moved_from"] for source in summary["sources"]] == ["a.csv"]
    assert read_rows(index) == [("b.csv", "k1", "one"), ("b.csv", "k2", "two")]
    assert index.ids("a", "--where=tag=z") == ["k2"]
    assert index.add(shutil.copy(tmp_path / "b.csv", file), "--column=body")["rows"] == 4


def test_renamed_subdirectory_keeps_its_documents(index, tmp_path):
    for name in "ab":
        write_lines(tmp_path / "old" / f"{name}.txt", name, "more")
    index.add(tmp_path)
    (tmp_path / "old").rename(tmp_path / "new")
    assert get_change_counts(index.add(tmp_path)) == [0, 0, 0, 0]
    assert sorted(index.ids("a")) == ["new/a.txt", "new/b.txt"]


@pytest.mark.parametrize("first_count", [2, 9])
def test_pipes_with_equal_ids_require_force_or_a_source_name(index, first_count):
    index.add("-", "--format=json", stdin=json.dumps(generate_rows(first_count)))
    second = json.dumps(generate_rows(2, words=3))
    assert index.add("-", "--format=json", "--source=crm", stdin=second)["added"] == 2
    assert_rejected(index, "-", "--format=json", stdin=second, counts="2 replaced")


def test_dry_run_shows_the_plan_and_writes_nothing(index, forevec, tmp_path):
    file = write_lines(tmp_path / "a.txt", "a", "b")
    new_index = tmp_path / "new.db"
    plan = forevec("index", file, "--db", new_index, "-m", tmp_path / "no-model", "--dry-run")
    assert '"a.txt": 2 added, 0 changed, 0 unchanged, 0 removed' in plan.stdout
    assert not new_index.exists()

    index.add(file)
    content = index.path.read_bytes()
    assert index.add("--remove=1", "--dry-run")["removed"] == 1
    assert index.add("--remove-source", file, "--dry-run")["removed"] == 2
    assert index.path.read_bytes() == content


def test_reader_options_are_remembered_for_each_source(index, tmp_path):
    first = write_lines(tmp_path / "a.csv", "key,body", "k1,one")
    second = tmp_path / "b.log"
    second.write_bytes("k2,café\nk3,thé\n".encode("cp1252"))
    index.add(first, "--column=body", "--id-column=key")
    options = ["--format=csv", "--encoding=windows-1252", "--no-header", "--column=2"]
    index.add(second, *options, "--id-column=1")
    assert index.add(first, second)["unchanged"] == 3
    assert index.add(first, "--column=body")["unchanged"] == 1

    write_lines(second, "k2,café", "k3,thé")
    assert index.add(second, "--encoding=utf-8")["unchanged"] == 2
    assert index.add(second)["unchanged"] == 2

    write_lines(first, "id,text", "k1,one")
    assert "--reset-options" in index.get_error("index", first)
    assert index.add(first, "--reset-options")["unchanged"] == 1


def test_directory_options_and_globs_apply_to_later_files(index, tmp_path):
    notes = tmp_path / "notes"
    write_lines(notes / "package.json", '{"name": "x", "version": "1"}')
    write_lines(notes / "a.csv", "key,body", "k1,one")
    assert "--exclude" in index.get_error("index", notes, "--column=body")
    index.add(notes, "--exclude=*.json", "--column=body", "--id-column=key")
    write_lines(notes / "b.csv", "key,body", "k2,two")
    assert get_change_counts(index.add(notes)) == [1, 0, 0, 1]

    write_lines(notes / "c.md", "three")
    assert get_change_counts(index.add(notes, "--include=*.md")) == [1, 0, 0, 1]
    assert sorted(index.ids("a")) == ["k1", "k2", "notes/c.md"]


def test_file_of_lines_stays_lines_when_its_directory_is_indexed(index, tmp_path):
    index.add(write_lines(tmp_path / "a.txt", "one", "two"))
    assert index.add(tmp_path)["unchanged"] == 2


def test_python_api_has_the_guard_the_plan_and_globs(index, tmp_path):
    api = package.Index(index.path)
    for name in ("a.md", "b.md", "c.txt"):
        write_lines(tmp_path / "notes" / name, name)
    summary = api.add_files(tmp_path / "notes", include="*.md", exclude=["b.*"])
    assert [(source.source, source.added) for source in summary.sources] == [("notes/a.md", 1)]

    api.add(["a", "b"], [1, 2], source="frame")
    with pytest.raises(package.InputError, match="force=True"):
        api.add(["c", "d"], [1, 2], source="frame")
    assert api.add(["c", "d"], [1, 2], source="frame", dry_run=True).changed == 2
    assert api.remove("1", dry_run=True) == 1
    assert api.remove_source("frame", dry_run=True) == 2
    assert read_texts(index) == ["a", "a.md", "b"]
    api.add(["c", "d"], [1, 2], source="frame", force=True)
    assert read_texts(index) == ["a.md", "c", "d"]
