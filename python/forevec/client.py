"""A client for `POST /search` of `forevec serve --db`."""

import json
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from .errors import Error, InputError
from .index import Hit
from .options import Texts, to_list

if TYPE_CHECKING:
    from .langchain import ForevecRetriever


@dataclass(frozen=True)
class RemoteIndex:
    """The search methods of `Index`, over HTTP. The keywords are the fields of `POST /search`."""

    url: str
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 60
    """In seconds."""

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise InputError(f"url must start with http:// or https://, not {self.url!r}")

    def search(self, query: str | None = None, **options: Any) -> list[Hit]:
        return _parse_hits(self._post_search(query=query, **options))

    def search_batch(self, queries: Texts, **options: Any) -> list[list[Hit]]:
        response = self._post_search(queries=to_list(queries, "queries"), **options)
        return [_parse_hits(results) for results in response]

    def as_retriever(self, **options: Any) -> ForevecRetriever:
        """Returns a LangChain retriever that calls `search` with `options`."""
        from .langchain import ForevecRetriever

        return ForevecRetriever(index=self, search_kwargs=options)

    def _post_search(self, **options: Any) -> Any:
        body = {name: value for name, value in options.items() if value is not None}
        request = Request(
            f"{self.url.rstrip('/')}/search",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        if self.api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self.api_key}")
        try:
            with urlopen(request, timeout=self.timeout) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                is_json = error.headers.get_content_type() == "application/json"
                message = json.load(error).get("error") if is_json else error.reason
            error_type = InputError if error.code in (400, 413, 422) else Error
            raise error_type(f"{request.full_url} returned {error.code}: {message}") from None
        except OSError as error:
            raise Error(f"the request to {request.full_url} failed: {error}") from error


def _parse_hits(results: dict[str, Any]) -> list[Hit]:
    names = {hit_field.name for hit_field in fields(Hit)}  # A newer server may send more.
    return [Hit(**{name: hit[name] for name in names & hit.keys()}) for hit in results["hits"]]
