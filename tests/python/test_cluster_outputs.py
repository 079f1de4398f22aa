"""`forevec cluster`: its tables, filters, breakdowns and trends, against pandas."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import forevec as package

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"
WRONG, FEELING = "What went wrong?", "How does the customer feel?"
RESULT_NAMES = ["cluster", "cluster_name", "subcluster", "subcluster_name", "confidence"]
RESULT_NAMES += ["second_cluster", "second_cluster_name", "answers"]


def read_tickets():
    return pd.read_csv(TICKETS, dtype=str)


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_table(path):
    if path.suffix == ".jsonl":
        return pd.DataFrame(read_json_lines(path))
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return {".csv": pd.read_csv, ".xlsx": pd.read_excel}[path.suffix](path, dtype={"id": str})


@pytest.fixture
def run_cluster(forevec, tiny_model, tmp_path):
    def run(*arguments, **options):
        return forevec("cluster", "-m", tiny_model, *arguments, cwd=tmp_path, **options)

    return run


def test_every_table_format_agrees_with_json_and_repeats(run_cluster, tmp_path):
    def write_outputs(stem):
        extensions = ["csv", "jsonl", "parquet", "html", "xlsx"]
        paths = [tmp_path / f"{stem}.{extension}" for extension in extensions]
        outputs = [f"--output={path}" for path in paths]
        process = run_cluster(TICKETS, "-i", WRONG, "-i", FEELING, "-k", 3, "--json", *outputs)
        return pd.DataFrame(json.loads(process.stdout)), paths

    (printed, paths), (_, repeated_paths) = write_outputs("first"), write_outputs("second")
    for path, repeated_path in zip(paths, repeated_paths, strict=True):
        assert path.suffix == ".xlsx" or path.read_bytes() == repeated_path.read_bytes()
    assert list(printed) == ["id", "instruction", "cluster", "name", *RESULT_NAMES[2:]]
    assert printed["confidence"].between(0, 1).all()
    printed = printed.rename(columns={"name": "cluster_name"})

    tickets = read_tickets()
    for path in (path for path in paths if path.suffix != ".html"):
        table = read_table(path)
        assert table[list(tickets)].to_dict("list") == tickets.to_dict("list")
        for question in [WRONG, FEELING]:
            expected = printed[printed["instruction"] == question]
            assert expected["id"].tolist() == tickets["id"].tolist()
            # Only JSON has the answers as a list.
            for name in RESULT_NAMES if path.suffix == ".jsonl" else RESULT_NAMES[:-1]:
                assert table[f"{name}: {question}"].tolist() == expected[name].tolist(), name


def test_rows_keep_their_columns_and_csv_escapes_formulas(run_cluster, tmp_path):
    rows = [
        {"text": "=1+1", "cluster": "mine", "n": 1.5, "tags": ["a", {"b": None}], "=note": "@x"},
        {"text": None, "n": "7", "done": True},
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=2))
    (tmp_path / "b.csv").write_text("id,n,text\nown,3,=1+1\n")
    for _ in range(2):  # The second run finds the first one's outputs in the directory.
        run_cluster(".", "-o", "out.jsonl", "-o", "out.csv")

    written = read_json_lines(tmp_path / "out.jsonl")
    assert [row.pop("cluster_2") for row in written] == [0, None, 0]
    for name in ["cluster_name_2", "subcluster", "subcluster_name", "confidence", "answers"]:
        assert [row.pop(name) is None for row in written] == [False, True, False]
    for name in ["second_cluster", "second_cluster_name"]:
        assert [row.pop(name) for row in written] == [None] * 3
    assert [Path(row.pop("id")).name for row in written] == ["a.json:1", "a.json:2", "own"]
    assert written == [*rows, {"n": "3", "text": "=1+1"}]
    first = read_table(tmp_path / "out.csv").iloc[0]
    assert (first["text"], first["'=note"], first["cluster"]) == ("'=1+1", "'@x", "mine")


def test_input_column_named_answers_does_not_rename_cluster(run_cluster, tmp_path):
    run_cluster("-", "--format=csv", "--column=answers", "-o", "a.csv", stdin="answers\nlate\n")
    assert {"answers", "cluster", "answers_2"} <= set(read_table(tmp_path / "a.csv"))


def get_counts(breakdown, column):
    rows = breakdown[(breakdown["column"] == column) & (breakdown["count"] > 0)]
    return rows.set_index(["value", "cluster"])["count"].to_dict()


def test_where_and_breakdown_match_pandas(run_cluster, tmp_path):
    options = ["--where=created>=4 March 2026", "--where=PRODUCT!=online", "--by=Product"]
    options += ["--time=created", "--period=week", "-o", "rows.csv", "--breakdown=counts.xlsx"]
    printed = run_cluster(TICKETS, "-k", 3, *options).stdout
    rows, breakdown = read_table(tmp_path / "rows.csv"), read_table(tmp_path / "counts.xlsx")
    expected = read_tickets().query("created >= '2026-03-04' and product != 'online'")
    assert rows["id"].tolist() == expected["id"].tolist()

    assert get_counts(breakdown, "product") == rows.value_counts(["product", "cluster"]).to_dict()
    totals = breakdown.groupby(["column", "value"])["count"].transform("sum")
    np.testing.assert_allclose(breakdown["share"], breakdown["count"] / totals, atol=1e-4)
    names = dict(zip(rows["cluster"], rows["cluster_name"], strict=True))
    assert breakdown["cluster_name"].tolist() == breakdown["cluster"].map(names).tolist()

    heading, *lines = printed.split("\n\n")[1].splitlines()
    crosstab = pd.crosstab(rows["cluster"], rows["product"])[heading.split()[1:]]
    assert [list(map(int, line.split()[-3:])) for line in lines] == crosstab.to_numpy().tolist()
    assert printed.split("\n\n")[2].split()[:4] == ["created,", "by", "week", "2026-03-02"]


@pytest.mark.parametrize(
    ("period", "frequency", "label", "spelling"),
    [
        ("day", "D", "%Y-%m-%d", "%d/%m/%Y %H:%M"),
        ("week", "W", "%Y-%m-%d", "%m/%d/%y %I:%M %p"),
        ("month", "M", "%Y-%m", "%B %d, %Y"),
        ("quarter", "Q", None, "%d-%b-%Y"),
        ("year", "Y", "%Y", "%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_periods_of_random_dates_match_pandas(tiny_model, period, frequency, label, spelling):
    minutes = np.random.default_rng(0).integers(0, 700 * 24 * 60, 60)
    dates = pd.Series(pd.Timestamp("1969-02-01") + pd.to_timedelta(minutes, "min"))
    columns = {"created": [*dates.dt.strftime(spelling), "n/a"]}
    options = {"columns": columns, "time": "created", "period": period}
    rows = package.cluster(["late"] * 61, model=tiny_model, **options).breakdown

    periods = dates.dt.to_period(frequency)
    counts = periods.value_counts().reindex(pd.period_range(periods.min(), periods.max()))
    expected = [
        (key.start_time.strftime(label) if label else key.strftime("%Y-Q%q"), count)
        for key, count in counts.fillna(0).items()
    ]
    assert [(row["value"], row["count"]) for row in rows] == [*expected, (None, 1)]


def test_date_order_is_inferred_before_filtering_or_required(run_cluster, tmp_path):
    def get_first_period(table, *options):
        options = ["-", "--format=csv", "--time=created", "--breakdown=counts.csv", *options]
        run_cluster(*options, stdin=table)
        return read_table(tmp_path / "counts.csv")["value"][0]

    table = "text,created\nlate,03/04/2026\n"
    error = run_cluster("-", "--format=csv", "--time=created", stdin=table, status=2).stderr
    assert '"03/04/2026"' in error
    assert "--date-order dmy" in error
    assert get_first_period(table, "--date-order=mdy") == "2026-03-04"
    table += "lost,13/04/2026\nbroken,week 9\n"
    assert get_first_period(table, "--where=text=late", "--where=created!=week 9") == "2026-04-03"


@pytest.mark.parametrize("library", [pd, pl])
def test_python_takes_data_frames_and_keeps_rows_aligned(
    run_cluster, tiny_model, tmp_path, library
):
    options = ["--where=product!=home", "--by=product", "--time=created", "--breakdown=counts.csv"]
    rows = json.loads(run_cluster(TICKETS, "-i", WRONG, "-k", 3, "--json", *options).stdout)
    tickets = read_tickets()
    frame = library.DataFrame(tickets.to_dict("list"))
    dates = library.DataFrame({"day": pd.to_datetime(tickets["created"]).to_numpy()})["day"]
    keywords = {"columns": frame, "where": "product!=home", "by": "product", "time": dates}
    output = tmp_path / "rows.parquet"
    grouping = package.cluster(
        frame["text"], WRONG, model=tiny_model, k=3, output=output, **keywords
    )

    clusters = {row["id"]: row["cluster"] for row in rows}
    assert grouping.clusters.tolist() == [clusters.get(key, -1) for key in tickets["id"]]
    for cluster, group in enumerate(grouping.groups):
        assert set(grouping.clusters[group.examples]) == {cluster}
    expected = read_table(tmp_path / "counts.csv").drop(columns="instruction")
    breakdown = pd.read_csv(io.StringIO(pd.DataFrame(grouping.breakdown).to_csv(index=False)))
    pd.testing.assert_frame_equal(breakdown.replace({"day": "created"}), expected, atol=1e-4)
    assert list(read_table(output)) == [*tickets, "day", *RESULT_NAMES]


def test_python_error_names_the_row_before_filtering(tiny_model):
    options = {"columns": {"n": [1, 2, 3]}, "where": "n>1", "overflow": "error", "max_tokens": 200}
    with pytest.raises(package.TextError) as error:
        package.cluster(["a", "b", "long " * 200], model=tiny_model, **options)
    assert error.value.index == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "groups.npy"], "must end in .html, .csv"),
        (["-o", "report.html", "-o", TICKETS], "both input and output"),
        (["--by=product", "--breakdown", TICKETS], "both input and output"),
        (["--by=product", "--breakdown=a.csv", "-o", "./a.csv"], "both --output and --breakdown"),
        (["-o", "missing/report.html"], "cannot write"),
        (["-o", "report.html", "--show=agent"], 'no column "agent" to show'),
        (["--show=id"], "--show is for a report"),
        (["--by=agent"], 'no column "agent" to break down by'),
        (["--time=product"], 'the column "product" has no dates'),
        (["--period=week"], "--period needs --time"),
        (["--breakdown=a.csv"], "--breakdown needs --by"),
        (["--where=product=toys"], 'none of the 40 rows matches "product=toys"'),
        (["--where=created>yesterday"], "needs a number such as"),
        (["--date-order=ymd"], "must be dmy or mdy"),
    ],
)
def test_invalid_options_fail_before_the_model_loads(forevec, tmp_path, arguments, message):
    process = forevec("cluster", TICKETS, "-m", tmp_path, *arguments, status=2, cwd=tmp_path)
    assert message in process.stderr
    assert list(tmp_path.iterdir()) == []
