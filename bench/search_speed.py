"""Times search beside FAISS's flat index, over HTTP, by the command line, and indexing."""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import NDArray

from measurements import record_table
from search_client import (
    BUILD_DIRECTORY,
    DRIVER,
    get_ids,
    make_parser,
    open_warm_index,
    run_forevec,
)
from serving import serve

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DIMENSIONS = 384
CHUNK_ROW_COUNT = 10_000
PASSAGE_WORDS = 100
QUERY_WORDS = 8
VOCABULARY_SIZE = 200_000
FILTERS = {
    "no filter": [],
    "`shard=3`, a tenth of the rows": ["shard=3"],
    "`price<500`, half of the rows": ["price<500"],
}


@cache
def make_vocabulary() -> NDArray[np.object_]:
    """The words of docs/ from the most frequent down, and then synthetic ones."""
    text = " ".join(path.read_text() for path in sorted(BUILD_DIRECTORY.parent.glob("docs/*.md")))
    words = [word for word, _ in Counter(re.findall("[a-z]+", text.lower())).most_common()]
    return np.array(words + [f"w{rank}" for rank in range(len(words), VOCABULARY_SIZE)], object)


def generate_texts(count: int, word_count: int, seed: int = 0) -> Iterator[str]:
    """The words follow Zipf's law, so most queries have a word that most passages have."""
    random = np.random.default_rng(seed)
    for offset in range(0, count, CHUNK_ROW_COUNT):
        exponents = random.random((min(CHUNK_ROW_COUNT, count - offset), word_count))
        ranks = (VOCABULARY_SIZE**exponents).astype(int) - 1
        yield from map(" ".join, make_vocabulary()[ranks].tolist())


def generate_vectors(count: int) -> Iterator[NDArray[np.float16]]:
    """Yields synthetic vectors with a nonzero mean, topic clusters and outlier dimensions."""
    random = np.random.default_rng(0)
    dimension_scales = random.lognormal(0, 0.5, DIMENSIONS).astype(np.float32)
    topics = random.normal(size=(1000, DIMENSIONS)) + 3 * random.normal(size=DIMENSIONS)
    topics = topics.astype(np.float32)
    for offset in range(0, count, CHUNK_ROW_COUNT):
        chunk = topics[random.integers(len(topics), size=min(CHUNK_ROW_COUNT, count - offset))]
        chunk += 4 * random.random(chunk.shape, np.float32) - 2
        chunk *= dimension_scales
        faiss.normalize_L2(chunk)
        yield chunk.astype(np.float16)


def create_synthetic_index(work_directory: Path, count: int) -> Path:
    """Creates a default-model index of synthetic vectors, and a .f16 copy of the vectors."""
    index = work_directory / f"{count}x{DIMENSIONS}.db"
    if index.exists():
        return index
    temporary_path = work_directory / "temporary.db"
    temporary_path.unlink(missing_ok=True)
    run_forevec("index", "--text", " ", "--db", temporary_path)
    texts = generate_texts(count, PASSAGE_WORDS)
    command = [str(DRIVER), "fill", str(temporary_path), str(DIMENSIONS)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE) as driver,
        index.with_suffix(".f16").open("wb") as vector_file,
    ):
        assert driver.stdin
        for chunk in generate_vectors(count):
            vector_file.write(chunk.tobytes())
            driver.stdin.writelines(f"{next(texts)}\n".encode() + row.tobytes() for row in chunk)
    if driver.returncode != 0:
        raise SystemExit("the index could not be filled")
    return temporary_path.rename(index)


@cache
def create_flat_index(index: Path) -> faiss.IndexFlatIP:
    """Builds a FAISS index of the same vectors, as the exact reference."""
    stored_vectors = np.memmap(index.with_suffix(".f16"), np.float16, "r")
    flat = faiss.IndexFlatIP(DIMENSIONS)
    flat.ntotal = stored_vectors.size // DIMENSIONS
    flat.codes.resize(4 * stored_vectors.size)
    vectors = faiss.rev_swig_ptr(flat.get_xb(), stored_vectors.size).reshape(-1, DIMENSIONS)
    vectors[:] = stored_vectors.reshape(vectors.shape)
    faiss.normalize_L2(vectors)
    return flat


def make_comparison_row(forevec_time: float, faiss_time: float, recall: float) -> dict[str, str]:
    return {
        "forevec, ms": f"{forevec_time * 1e3:.1f}",
        "FAISS, ms": f"{faiss_time * 1e3:.1f}",
        "speedup": f"{faiss_time / forevec_time:.2f}x",
        "recall@10": f"{recall:.4f}",
    }


def compare_scans(arguments: argparse.Namespace) -> None:
    index = create_synthetic_index(arguments.work, arguments.rows)
    flat = create_flat_index(index)
    faiss.omp_set_num_threads(arguments.threads)
    forevec_times, faiss_times, recalls = [], [], []
    with open_warm_index(index, arguments.threads) as search:
        first_seconds, _ = search(like="0", mode="dense")
        for row in np.random.default_rng(1).choice(arguments.rows, arguments.queries).tolist():
            seconds, (hits,) = search(like=str(row), mode="dense")
            query = flat.reconstruct(row)[None]
            start = time.perf_counter()
            _, exact_ids = flat.search(query, 11)  # The query row and its top 10.
            faiss_times.append(time.perf_counter() - start)
            forevec_times.append(seconds)
            recalls.append(len(set(map(int, get_ids(hits))) & set(exact_ids[0].tolist())) / 10)
    forevec_time, faiss_time = statistics.median(forevec_times), statistics.median(faiss_times)
    record_table(
        f"One dense scan of {arguments.rows:,} vectors",
        f"Medians of {arguments.queries} `--like` searches, on {arguments.threads} threads."
        f" FAISS {faiss.__version__}, flat f32.",
        [
            make_comparison_row(forevec_time, faiss_time, statistics.mean(recalls))
            | {"forevec's first search, s": f"{first_seconds:.1f}"}
        ],
    )


def compare_batches(arguments: argparse.Namespace) -> None:
    index = create_synthetic_index(arguments.work, arguments.rows)
    flat = create_flat_index(index)
    faiss.omp_set_num_threads(arguments.threads)
    queries = list(generate_texts(100, QUERY_WORDS, seed=1))
    output = arguments.work / "queries.npy"
    output.unlink(missing_ok=True)
    texts = [f"--text={query}" for query in queries]
    run_forevec("embed", *texts, "-m", ENCODER, "--as=query", "-o", output)
    vectors = np.load(output)
    forevec_times, embedding_times, faiss_times = [], [], []
    with (
        open_warm_index(index, arguments.threads) as search,
        open_warm_index(index, arguments.threads, "embed") as embed,
    ):
        search(query="load", mode="dense")
        embed(queries=["load"])
        for _ in range(5):
            embedding_times.append(embed(queries=queries)[0])
            seconds, hit_lists = search(queries=queries, mode="dense")
            forevec_times.append(seconds)
            start = time.perf_counter()
            _, exact_ids = flat.search(vectors, 10)
            faiss_times.append(time.perf_counter() - start)
    recall = statistics.mean(
        len(set(map(int, get_ids(hits))) & set(expected)) / 10
        for hits, expected in zip(hit_lists, exact_ids.tolist(), strict=True)
    )
    embedding_time, faiss_time = statistics.median(embedding_times), statistics.median(faiss_times)
    forevec_time = statistics.median(forevec_times) - embedding_time
    record_table(
        f"100 dense queries as a batch, on {arguments.rows:,} vectors",
        f"Medians of 5 runs, on {arguments.threads} threads. FAISS {faiss.__version__}, flat f32."
        f" Both exclude the {embedding_time * 1e3:.0f} ms that embedding the queries takes."
        " Only forevec reads the hits' texts.",
        [make_comparison_row(forevec_time, faiss_time, recall)],
    )


def time_hybrid_search(arguments: argparse.Namespace) -> None:
    index = create_synthetic_index(arguments.work, arguments.rows)
    rows = []
    with serve(
        BUILD_DIRECTORY / "forevec", "--db", index, "--threads", arguments.threads
    ) as server:
        for seed, (name, where) in enumerate(FILTERS.items(), 2):
            times = []
            for query in generate_texts(arguments.queries + 1, QUERY_WORDS, seed):
                start = time.perf_counter()
                response = server.post("/search", {"query": query, "where": where})
                times.append(1e3 * (time.perf_counter() - start))
                if len(response.json.get("hits", [])) != 10:
                    raise SystemExit(f"POST /search failed: {response.body!r}")
            median, p95 = np.percentile(times[1:], [50, 95])
            rows.append(
                {
                    "Filter": name,
                    "Median, ms": f"{median:.1f}",
                    "95th percentile, ms": f"{p95:.1f}",
                    "First request, ms": f"{times[0]:.0f}",
                }
            )
    record_table(
        f"Hybrid search of {arguments.rows:,} passages over HTTP",
        f"{arguments.queries} warm queries for each filter, on {arguments.threads} threads.",
        rows,
    )


def measure_seconds(*arguments: object) -> float:
    start = time.perf_counter()
    run_forevec(*arguments)
    return time.perf_counter() - start


def time_command(arguments: argparse.Namespace) -> None:
    index = create_synthetic_index(arguments.work, 10_000)
    command = ["search", "my parcel never came", "--db", index, "--threads", arguments.threads]
    median = statistics.median(measure_seconds(*command) for _ in range(5))
    record_table(
        "The search command on 10,000 rows",
        f"The median of 5 runs from process start to exit, on {arguments.threads} threads.",
        [{"Command": "`search`", "Seconds": f"{median:.2f}"}],
    )


def time_indexing(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        texts = Path(name, "texts.txt")
        options = [f"--model={ENCODER}", f"--threads={arguments.threads}"]
        texts.write_text("\n".join(generate_texts(arguments.texts, 40)))
        run_forevec("embed", "--text=warm", "-o", Path(name, "warm.npy"), *options)
        embedding = measure_seconds("embed", texts, "-o", Path(name, "texts.npy"), *options)
        indexing = measure_seconds("index", texts, "--db", Path(name, "texts.db"), *options)
    record_table(
        f"Indexing {arguments.texts:,} texts of 40 words",
        f"One run with {Path(ENCODER).name}, on {arguments.threads} threads.",
        [
            {
                "`embed`, s": f"{embedding:.2f}",
                "`index`, s": f"{indexing:.2f}",
                "Overhead": f"{indexing / embedding - 1:+.1%}",
            }
        ],
    )


def main() -> None:
    parts = {
        "hybrid": time_hybrid_search,
        "scan": compare_scans,
        "batch": compare_batches,
        "command": time_command,
        "indexing": time_indexing,
    }
    parser = make_parser("search-speed", __doc__)
    parser.add_argument("--part", action="append", choices=parts, help="repeatable (all)")
    parser.add_argument("--rows", type=int, default=1_000_000, help="passages (a million)")
    parser.add_argument("--queries", type=int, default=100, help="for hybrid and scan (100)")
    parser.add_argument("--texts", type=int, default=1000, help="for indexing (1000)")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.part or parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
