"""Hit metadata for the LangChain and LlamaIndex retrievers."""

from typing import Any

from .index import Hit


def make_metadata(hit: Hit) -> dict[str, Any]:
    """Returns the row's columns and the fields with which to cite the hit."""
    citation = {
        "relevance": hit.relevance,
        "heading": hit.heading,
        "start_line": hit.start_line,
        "end_line": hit.end_line,
    }
    present_fields = {name: value for name, value in citation.items() if value is not None}
    return {"source": hit.source, **present_fields, **hit.columns}
