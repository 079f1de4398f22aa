"""The report's breakdowns, trends, reasons, export, renames and merges, in Chromium."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

TICKETS = Path(__file__).parents[2] / "examples" / "tickets.csv"
QUESTION = "What went wrong?"
DATA_PATTERN = re.compile(r'(?<=<script id="data" type="application/json">).*?(?=</script>)')


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


@pytest.fixture(scope="module")
def directory(forevec, tiny_model, tmp_path_factory):
    """Holds report.html, its rows in rows.jsonl, and its clusters in saved/."""
    directory = tmp_path_factory.mktemp("analysis")
    tickets = pd.read_csv(TICKETS, dtype=str)
    tickets.loc[0, "text"] = '=SUM(1, "2")\nsecond line'
    tickets.to_csv(directory / "tickets.csv", index=False)
    options = ["-m", tiny_model, "-i", QUESTION, "-k", 4, "--by=product", "--time=created"]
    options += ["-o", "report.html", "-o", "rows.jsonl", "--save-clusters=saved"]
    forevec("cluster", "tickets.csv", *options, cwd=directory)
    return directory


def read_rows(path):
    rows = pd.DataFrame(map(json.loads, path.read_text().splitlines()))
    rows["week"] = pd.to_datetime(rows["created"]).dt.to_period("W").dt.start_time.astype(str)
    return rows


@pytest.fixture
def rows(directory):
    return read_rows(directory / "rows.jsonl")


@pytest.fixture
def page(open_page, directory):
    return open_page(directory / "report.html")


def write_changed_report(source, destination, change_data):
    html = source.read_text()
    data = json.loads(DATA_PATTERN.search(html)[0])
    change_data(data)
    destination.write_text(DATA_PATTERN.sub(lambda _: json.dumps(data), html))
    return destination


def assert_listed(page, rows):
    assert len(rows) > 0
    expect(page.locator("#count")).to_have_text(f"{len(rows)} of 40 texts")
    expect(page.locator("#texts .text")).to_have_text(rows["text"].tolist()[:25])


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).press("Enter")
    return download.value.path()


@pytest.mark.parametrize(("table", "column"), [("#cross", "product"), ("#trend", "week")])
def test_count_table_matches_pandas_and_filters_the_texts(page, rows, table, column):
    values = page.locator(f"{table} thead th").all_text_contents()
    assert sorted(values) == sorted(set(rows[column]))
    counts = pd.crosstab(rows["cluster"], rows[column])[values]
    cells = page.locator(f"{table} button")
    expect(cells).to_have_text([str(count or "·") for count in counts.to_numpy().flat])

    page.get_by_label("Shares of each").first.check()
    shares = (100 * counts / counts.sum()).to_numpy().flat
    expect(cells).to_have_text([f"{int(share + 0.5)}%" if share else "·" for share in shares])

    cluster, value = counts.stack().loc[lambda series: series > 0].index[-1]
    page.locator(f"{table} button:enabled").last.click()
    assert_listed(page, rows[(rows["cluster"] == cluster) & (rows[column] == value)])


def test_arrow_keys_reach_every_cell_from_one_tab_stop(page):
    page.get_by_label("Shares of each period").press("Tab")
    pending = [page.evaluate("document.activeElement.id")]
    reached = set(pending)
    while pending:
        origin = pending.pop()
        for key in ["ArrowLeft", "ArrowRight", "ArrowDown"]:
            page.locator(f"#{origin}").press(key)
            if (target := page.evaluate("document.activeElement.id")) not in reached:
                reached.add(target)
                pending.append(target)
    assert len(reached) == page.locator("#trend button:enabled").count()
    expect(page.locator('#trend [tabindex="0"]')).to_have_count(1)


def test_column_filters_and_order_survive_a_reload_and_are_exported(page, rows):
    page.locator("#column-filters").get_by_label("product").select_option(label="clothing")
    page.get_by_label("Order").select_option("least-confident")
    page.reload()
    exported = pd.read_csv(download_file(page, "Export"), dtype={"id": str})
    assert exported["confidence"].is_monotonic_increasing
    expected = rows.set_index("id").loc[exported["id"]]
    assert sorted(expected.index) == rows["id"][rows["product"] == "clothing"].tolist()
    assert_listed(page, expected)
    for name in ["product", "created", "cluster", "cluster_name", "subcluster_name"]:
        assert exported[name].tolist() == expected[name].tolist()
    assert exported["text"].tolist() == expected["text"].str.replace("=SUM", "'=SUM").tolist()

    page.locator("#column-filters").get_by_label("by week").select_option(label="2026-03-02")
    assert_listed(page, expected[expected["week"] == "2026-03-02"])


def test_row_shows_its_confidence_runner_up_and_answers(page, rows):
    row = rows.iloc[0]
    confidence, runner_up, answers = page.locator("#texts .reasons").first.locator("span").all()
    percent = int(confidence.text_content().removeprefix("confidence ").removesuffix("%"))
    assert percent == pytest.approx(100 * row["confidence"], abs=0.51)
    expect(runner_up).to_have_text(f"runner-up: {row['second_cluster_name']}")
    expect(answers).to_contain_text(f"answers: {row['answers'][0]['word']} ")


def edit_cluster(page, cluster, name=None, target=None):
    """Uses only the keyboard."""
    if page.locator(f"#group-{cluster}").get_attribute("aria-pressed") == "false":
        page.locator(f"#group-{cluster}").press("Enter")
    page.get_by_role("button", name="Rename or merge").press("Enter")
    if name:
        page.keyboard.type(name)
    if target is not None:
        page.get_by_label("Merge into").select_option(str(target))
    page.get_by_label("Name", exact=True).press("Enter")
    expect(page.locator("#edit")).to_be_focused()


def test_downloaded_renames_and_merges_apply_to_the_next_run(
    forevec, open_page, page, rows, directory, tmp_path
):
    name = "<b>late</b>_&_lost"
    edit_cluster(page, 1, name=name)
    edit_cluster(page, 3, target=2)
    edit_cluster(page, 2, target=1)
    page.reload()
    merged_rows = rows[rows["cluster"] > 0]
    assert_listed(page, merged_rows)
    expect(page.locator("#groups b")).to_have_count(2)
    expect(page.locator("#group-1 b")).to_have_text(name)
    last_part = merged_rows[merged_rows["cluster"] == 3]
    page.locator("#groups li:has(#group-1) .subclusters button").last.click()
    assert_listed(page, last_part[last_part["subcluster"] == last_part["subcluster"].max()])

    shutil.copytree(directory / "saved", tmp_path / "saved")
    shutil.copy(download_file(page, "Download clusters.json"), tmp_path / "saved/clusters.json")
    options = ["--clusters=saved", "--where=product!=home", "-o", "next.jsonl", "-o", "next.html"]
    forevec("cluster", directory / "tickets.csv", *options, cwd=tmp_path)
    next_rows = read_rows(tmp_path / "next.jsonl")
    expected = merged_rows[merged_rows["product"] != "home"]
    assert next_rows["id"][next_rows["cluster_name"] == name].tolist() == expected["id"].tolist()
    assert not next_rows["is_new"].any()

    next_page = open_page(tmp_path / "next.html")
    change = 100 * (len(expected) / len(next_rows) - len(merged_rows) / len(rows))
    cells = next_page.locator("#changes tr:has(#change-1) td").all_text_contents()
    assert [int(cell.split()[0]) for cell in cells[:2]] == [len(merged_rows), len(expected)]
    assert cells[2] == f"{'▲ +' if change > 0 else '▼ −'}{abs(change):.1f} points"
    expect(next_page.locator("#headline")).to_contain_text(f"most: {name}, {cells[2]}")

    page.get_by_role("button", name="Undo all").press("Enter")
    expect(page.locator("#groups b")).to_have_count(4)
    expect(page.locator("#groups :focus")).to_be_visible()


def test_url_with_cyclic_or_invalid_edits_keeps_the_valid_ones(page):
    page.evaluate("location.hash = 'merge=0_0_1&merge=0_1_0&merge=0_2_9&name=0_3_&name=7_0_x'")
    expect(page.locator("#groups b")).to_have_count(3)


def test_new_and_mixed_clusters_have_badges(open_page, directory, tmp_path):
    def mark_clusters(data):
        view = data["views"][0]
        view["earlierRowCount"] = 40
        for group in view["groups"]:
            group.update(isNew=False, isMixed=False, earlierSize=10)
        view["groups"][1].update(isNew=True, earlierSize=0)
        view["groups"][2].update(isMixed=True, cohesion=17)

    path = write_changed_report(directory / "report.html", tmp_path / "a.html", mark_clusters)
    page = open_page(path)
    expect(page.locator("#groups .badge")).to_have_text(["new", "mixed"])
    expect(page.locator("#group-2")).to_contain_text("cohesion 17%")
    expect(page.locator("#headline")).to_contain_text("1 new cluster")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_100000_rows_are_filtered_and_exported(open_page, directory, tmp_path):
    def repeat_rows(data):
        view = data["views"][0]
        for key in ["clusters", "subclusters", "secondClusters", "confidences", "answers", "map"]:
            view[key] *= 2500
        for column in data["columns"]:
            column["codes"] *= 2500
        data["texts"] *= 2500
        data["ids"] *= 2500
        codes = list(range(100_000))
        values = [f"Ordér {code}." for code in codes]
        data["columns"].append({"name": "order", "values": values, "codes": codes})

    path = write_changed_report(directory / "report.html", tmp_path / "a.html", repeat_rows)
    page = open_page(path)
    page.locator("#column-filters").get_by_label("order").fill("order 99")
    expect(page.locator("#count")).to_have_text("1,111 of 100,000 texts", timeout=30_000)
    assert page.locator("body *").count() < 2000
    assert len(pd.read_csv(download_file(page, "Export"))) == 1111
