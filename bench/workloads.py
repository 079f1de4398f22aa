"""The benchmark workloads, identical for every engine."""

import csv
import gzip
import json
import random
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from tokenizers import Tokenizer

EXAMPLES = Path(__file__).parents[1] / "examples" / "tickets.csv"

PLAIN = "{text}"
ONE_WORD = 'This sentence : "{text}" means in one word:"'
QUESTION = 'Text: "{text}"\nQuestion: {instruction}\nAnswer in one word: "'
INSTRUCTIONS = (
    "What is the topic?",
    "Who is affected?",
    "What was measured?",
    "Which method was used?",
    "Is the news good or bad?",
    "Where does it take place?",
    "How certain is the writer?",
    "What should be done next?",
)

WORKLOADS = ("passages", "sentences", "query", "instructions", "start")
SLOW_WORKLOADS = ("long",)


@dataclass(frozen=True)
class Call:
    """One engine call. If `template` is None, forevec uses the method's default."""

    texts: list[str]
    template: str | None = None
    instructions: tuple[str, ...] = ()
    method: str | None = "last"  # None means the model's own recipe.
    query: str | None = None  # If set, a reranker scores the texts against it.

    def prompts(self) -> list[str]:
        """Returns the rendered prompts for a baseline engine, in the order of forevec's vectors."""
        return [
            (self.template or PLAIN).format(text=text, instruction=instruction)
            for text in self.texts
            for instruction in self.instructions or ("",)
        ]


WARM_UP = Call(["The engine is warm."], ONE_WORD)


@dataclass(frozen=True)
class Corpus:
    """Distinct texts in a fixed random order. Duplicates would favor forevec's prefix sharing."""

    source: str
    documents: list[str]
    sentences: list[str]

    def truncate_documents(
        self, model: Path, count: int, *, max_tokens: int, min_tokens: int = 1
    ) -> list[str]:
        """Returns documents of at least `min_tokens` tokens, truncated here to `max_tokens` so that
        all engines get the same input.
        """
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_tokens)
        encoded_texts = ((text, tokenizer.encode(text).offsets) for text in self.documents)
        truncated_texts = (
            text[: max(end for _, end in spans)].rstrip()
            for text, spans in encoded_texts
            if len(spans) >= min_tokens
        )
        return list(islice(truncated_texts, count))


def read_rows(path: Path) -> list[dict[str, str]]:
    gzip_path = path.with_name(path.name + ".gz")
    if not path.exists() and not gzip_path.exists():
        raise SystemExit(
            f"{path} is missing: docs/performance.md lists the files that --data must contain"
        )
    data = path.read_bytes() if path.exists() else gzip.decompress(gzip_path.read_bytes())
    return [json.loads(line) for line in data.splitlines()]


def shuffle_distinct(texts: list[str]) -> list[str]:
    distinct_texts = sorted(set(texts))
    return random.Random(0).sample(distinct_texts, len(distinct_texts))


def load_public_corpus(directory: Path) -> Corpus:
    documents = read_rows(directory / "nfcorpus" / "corpus.jsonl")
    pairs = read_rows(directory / "stsb" / "test.jsonl")
    return Corpus(
        "NFCorpus and STS-B",
        shuffle_distinct([f"{row['title']} {row['text']}" for row in documents]),
        shuffle_distinct([row[column] for row in pairs for column in ("sentence1", "sentence2")]),
    )


def load_example_corpus() -> Corpus:
    with EXAMPLES.open(encoding="utf-8-sig", newline="") as file:
        tickets = shuffle_distinct([row["text"] for row in csv.DictReader(file)])
    generator = random.Random(0)
    documents = [
        " ".join(generator.choices(tickets, k=generator.randint(10, 40))) for _ in range(1000)
    ]
    return Corpus("generated from examples/tickets.csv (see --data)", documents, tickets)


def scale_count(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def make_workload(name: str, corpus: Corpus, model: Path, scale: float) -> list[Call]:
    match name:
        case "passages":
            return [
                Call(corpus.truncate_documents(model, scale_count(3, scale), max_tokens=512), PLAIN)
            ]
        case "sentences":
            return [Call(corpus.sentences[: scale_count(32, scale)], ONE_WORD)]
        case "query":
            return [Call([text], ONE_WORD) for text in corpus.sentences[: scale_count(6, scale)]]
        case "instructions":
            texts = corpus.truncate_documents(
                model, scale_count(1, scale), max_tokens=150, min_tokens=150
            )
            return [Call(texts, QUESTION, INSTRUCTIONS)]
        case "long":
            context_length = json.loads((model / "config.json").read_text()).get(
                "max_position_embeddings"
            )
            joined_corpus = replace(corpus, documents=[" ".join(corpus.documents[:200])])
            return [
                Call(
                    joined_corpus.truncate_documents(
                        model, 1, max_tokens=min(8192, context_length or 1024)
                    ),
                    PLAIN,
                )
            ]
        case _:
            return [Call(corpus.sentences[:1], ONE_WORD)]
