"""Training, in one process or distributed with torchrun."""

import atexit
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from . import _core
from .options import Paths, StrPath


def train(
    objective: Literal["instemb", "contrastive", "answer"],
    data: Paths,
    output: StrPath,
    model: StrPath | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Trains a model and returns the summary of `forevec train --json`.

    Saves the embedder in the directory `output`, which `Embedder` accepts as `model`. `options`
    are the command's options, e.g. `batch_size=64` or `resume=True`. Requires the torch plugin,
    which `forevec-build-torch` builds. Under torchrun, every rank must pass the same arguments.
    """
    options |= {"objective": objective, "data": data, "output": output, "model": model}
    with _raise_on_sigterm():
        is_single_process = int(os.environ.get("WORLD_SIZE", "1")) == 1
        rank, rank_count, all_reduce = (
            (0, 1, None) if is_single_process else _init_distributed(options)
        )
        return dict(json.loads(_core.train(rank, rank_count, all_reduce, **options)))


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    """Raises on SIGTERM (job preemption), so that the trainer saves a checkpoint."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _init_distributed(options: dict[str, Any]) -> tuple[int, int, Callable[[Any], object]]:
    """Initializes the process group and sets this rank's `device` and `threads` in `options`."""
    import torch
    import torch.distributed as distributed

    device = options.get("device") or "auto"
    uses_gpu = device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())
    if uses_gpu and device in ("auto", "cuda"):
        options["device"] = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    if not options.get("threads"):
        local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        options["threads"] = max(1, _core.count_usable_cores() // local_process_count)

    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if uses_gpu else "gloo")
        # Reused until exit: a second group would read stale addresses from torchrun's store.
        atexit.register(
            lambda: distributed.is_initialized() and distributed.destroy_process_group()
        )
    return distributed.get_rank(), distributed.get_world_size(), distributed.all_reduce
