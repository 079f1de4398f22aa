"""Embedding on a Ray cluster. Requires the `ray` extra."""

import pyarrow as pa
import ray.data

from .embedder import Embedder, EmbedderConfig
from .errors import InputError
from .options import Strings


class _Worker:
    def __init__(self, config: EmbedderConfig, threads: int, device: str) -> None:
        self.embedder = config.load(threads=threads, device=device)

    def __call__(
        self, table: pa.Table, column: str, instruction: Strings | None, output: str
    ) -> pa.Table:
        vectors = self.embedder.encode_document(table[column], instruction=instruction)
        values = pa.array(vectors.ravel())
        for size in reversed(vectors.shape[2:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        is_empty = pa.array(~vectors.any(axis=tuple(range(1, vectors.ndim))))
        rows = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1], mask=is_empty)
        return table.append_column(output, rows)


def embed(
    dataset: ray.data.Dataset,
    embedder: Embedder,
    instruction: Strings | None = None,
    *,
    workers: int,
    threads: int = 4,
    gpu: bool = False,
    column: str = "text",
    output: str = "embedding",
    batch_size: int = 1024,
) -> ray.data.Dataset:
    """Returns `dataset` with the vector column `output`, which is null for an empty text.

    Each worker loads `embedder` once and uses `threads` cores or a dedicated GPU. A model
    directory must have the same path on every node. Ray restarts failed workers.
    """
    columns = dataset.columns() or [column]
    if column not in columns:
        raise InputError(f"the dataset has no column {column!r}: choose one of {columns}")
    if output in columns:
        raise InputError(f"the dataset has a column {output!r} already: pass a different `output`")
    # Validates `instruction` once in the driver instead of in every worker.
    embedder.encode_document([], instruction=instruction)
    # Ray sizes blocks by bytes, and a default-sized block would occupy one worker for hours.
    return dataset.repartition(target_num_rows_per_block=batch_size).map_batches(
        _Worker,
        fn_constructor_args=(embedder._get_pinned_config(), threads, "cuda" if gpu else "cpu"),
        fn_args=(column, instruction, output),
        compute=ray.data.ActorPoolStrategy(size=workers),
        # Reserves a core for the read and write tasks; otherwise the pipeline deadlocks.
        num_cpus=threads - 1,
        num_gpus=int(gpu),
        batch_size=batch_size,
        batch_format="pyarrow",
    )
