"""Instruction-following text embeddings from an open LLM, in one forward pass.

>>> embedder = Embedder()
>>> vectors = embedder.encode(texts, instruction="What went wrong?")
"""

from . import _core, plugin
from .classification import Classification, classify
from .client import RemoteIndex
from .clustering import Group, Grouping, Subcluster, cluster
from .deduplication import Deduplication, dedupe
from .embedder import Embedder, TruncationWarning
from .errors import Error, InputError, TextError
from .index import Hit, Index, IndexSummary, SourceChanges
from .quality import evaluate, tune
from .reranker import Reranker
from .training import train

__all__ = [
    "Classification",
    "Deduplication",
    "Embedder",
    "Error",
    "Group",
    "Grouping",
    "Hit",
    "Index",
    "IndexSummary",
    "InputError",
    "RemoteIndex",
    "Reranker",
    "SourceChanges",
    "Subcluster",
    "TextError",
    "TruncationWarning",
    "classify",
    "cluster",
    "dedupe",
    "evaluate",
    "train",
    "tune",
]
__version__ = _core.version

_core.set_plugin_path(plugin.PATH)
