"""Scores `forevec cluster` with no flags on the aspect sets, or times it on 100,000 rows."""

import argparse
import json
import os
import random
import resource
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from sklearn.metrics import adjusted_rand_score, v_measure_score

from measurements import TableRow, record_table
from quality_suite import COMPLAINTS, STSB, list_sets, read_questions
from quality_tasks import Row, read_rows, sample, write_rows


def run_command(
    options: argparse.Namespace, name: str, texts: list[str], *arguments: str
) -> list[Row]:
    with tempfile.TemporaryDirectory() as directory:
        write_rows(Path(directory), "rows", [{"text": text} for text in texts])
        command = [options.program, name, f"{directory}/rows.jsonl", "--json", *arguments]
        command += [f"--threads={options.threads}"] if options.threads else []
        return list(json.loads(subprocess.check_output(command)))


def run_cluster(options: argparse.Namespace, texts: list[str], *arguments: str) -> list[int]:
    return [row["cluster"] for row in run_command(options, "cluster", texts, *arguments)]


def describe_names(results: list[Row], labels: list[str]) -> str:
    """Each cluster's name, with its most common label, that label's row count and its size."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for result, label in zip(results, labels, strict=True):
        counts[result["name"]][label] += 1
    return "; ".join(
        "{} = {} {}/{}".format(name, *counter.most_common(1)[0], counter.total())
        for name, counter in sorted(counts.items(), key=lambda item: -item[1].total())
    )


def score_held_out_label(
    options: argparse.Namespace, texts: list[str], labels: list[str], instruction: str
) -> list[float]:
    """Saves the clusters of three quarters of the rows without the first label, then adds the rest.

    Returns the percentage of saved rows that keep their cluster, and those of the held-out label's
    rows and of the other added rows that are new.
    """
    held_out = [index for index, label in enumerate(labels) if label == min(labels)]
    others = [index for index, label in enumerate(labels) if label != min(labels)]
    added, saved = others[::4], [index for index in others if index not in others[::4]]
    with tempfile.TemporaryDirectory() as parent:
        directory = f"{parent}/clusters"
        saved_texts = [texts[index] for index in saved]
        earlier = run_cluster(options, saved_texts, "-i", instruction, "--save-clusters", directory)
        later = run_cluster(options, texts, "--clusters", directory)
    return [
        100 * fmean(later[index] == number for index, number in zip(saved, earlier, strict=True)),
        *(100 * fmean(later[index] > max(earlier) for index in part) for part in (held_out, added)),
    ]


def score_set(options: argparse.Namespace, name: str) -> Iterator[TableRow]:
    """Yields a table row for each of the set's instructions."""
    source = options.data / "aspects" / name
    rows: list[Row] = read_rows(source, options.split)
    rows = sample(rows, len(rows) if name == COMPLAINTS else options.rows or len(rows))
    texts = [row["text"] for row in rows]
    for key, instruction in read_questions(source).items():
        labels = [row.get("labels", row)[key] for row in rows]
        results = run_command(options, "cluster", texts, "-i", instruction)
        clusters = [result["cluster"] for result in results]
        # Up to 4,000 texts the seed has no effect, so stability is measured by omitting rows.
        count = len(texts) * 9 // 10
        subset_clusters = run_cluster(options, texts[:count], "-i", instruction, "--seed=1")
        kept, held_out_new, others_new = score_held_out_label(options, texts, labels, instruction)
        yield {
            "Set": f"{name}: {key}",
            "Clusters / labels": f"{len(set(clusters))} / {len(set(labels))}",
            "V-measure": f"{100 * v_measure_score(labels, clusters):.1f}",
            "ARI on 90%": f"{adjusted_rand_score(clusters[:count], subset_clusters):.2f}",
            "Saved rows kept": f"{kept:.0f}%",
            "Held-out rows new": f"{held_out_new:.0f}%",
            "Other added rows new": f"{others_new:.0f}%",
            "Names": describe_names(results, labels),
        }


def score_sets(options: argparse.Namespace) -> None:
    rows = []
    for name in options.set or [name for name in list_sets(options.data) if name != STSB]:
        for row in score_set(options, name):
            print(*row.values(), sep=" | ", flush=True)
            rows.append(row)
    size = f"{options.rows or 'all'} rows"
    record_table(
        ", ".join([options.split, size, *(options.set or [])]),
        f"The default model with no flags, on {size} of each set's `{options.split}` split."
        " The complaints are never sampled.",
        [{column: cell for column, cell in row.items() if column != "Names"} for row in rows],
    )


def time_large_input(options: argparse.Namespace) -> None:
    """The first runs fill the cache. One layer gives vectors of the default width quickly."""
    words = " ".join(row["text"] for row in read_rows(options.data / "banking77", "train")).split()
    generator = random.Random(0)
    starts = (generator.randrange(len(words)) for _ in range(100_000))
    texts = [f"{' '.join(words[start : start + 8])} {row}" for row, start in enumerate(starts)]
    arguments = ["--method=mean", "--layers=0"]
    labels = ["--label=card", "--label=transfer"]
    run_cluster(options, texts, *arguments, "-k1")
    run_command(options, "classify", texts, *arguments, *labels)
    start = time.perf_counter()
    run_command(options, "classify", texts, *arguments, *labels)
    classify_seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as directory:
        arguments += [f"--output={directory}/{name}" for name in ("report.html", "rows.csv")]
        start = time.perf_counter()
        clusters = run_cluster(options, texts, *arguments, f"--save-clusters={directory}/saved")
        seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    record_table(
        "100,000 cached vectors",
        "One run, on vectors of 960 dimensions without answers."
        " `cluster` also writes a report, a table and saved clusters.",
        [
            {
                "Command": "`cluster`",
                "Seconds": f"{seconds:.0f}",
                "Peak GB": f"{gigabytes:.2f}",
                "Clusters": str(len(set(clusters))),
            },
            {"Command": "`classify`", "Seconds": f"{classify_seconds:.0f}"},
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cluster-quality", description=__doc__)
    add = parser.add_argument
    data = os.environ.get("FOREVEC_DATA")
    add("--data", type=Path, default=data, required=not data, help="has aspects/ and banking77/")
    add("--split", choices=("dev", "test"), default="dev", help="choose on dev (the default)")
    add("--rows", type=int, help="the size of each set's sample, except for complaints (all)")
    add("--set", action="append", help="repeatable (all)")
    add("--speed", action="store_true", help="time 100,000 rows instead")
    add("--threads")
    add("--program", type=Path, default=Path(__file__).parents[1] / "build/forevec")
    options = parser.parse_args()
    if options.speed:
        time_large_input(options)
    else:
        score_sets(options)


if __name__ == "__main__":
    main()
