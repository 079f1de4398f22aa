"""Runs `forevec index` and `forevec search` on one file, and writes their input."""

import csv
import json
import random
import sqlite3
from contextlib import closing


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def generate_rows(count, words=8):
    sample_words = random.Random(count).choices
    vocabulary = [f"word{number}" for number in range(40)]
    return [
        {
            "id": f"{row:04}",
            "text": " ".join(sample_words(vocabulary, k=words)),
            "part": str(row % 3),
        }
        for row in range(count)
    ]


PROBLEM_INSTRUCTION = "What went wrong?"
# The rows of the fixture `populated_index`, and a query that matches some of them.
ROWS = generate_rows(300)
TEXTS = [row["text"] for row in ROWS]
QUERY = "word3 word17 word21"


class Index:
    def __init__(self, forevec, path):
        self.forevec, self.path = forevec, path

    def add(self, *arguments, **options):
        process = self.forevec("index", *arguments, "--db", self.path, "--json", **options)
        return json.loads(process.stdout)

    def search(self, *arguments):
        return json.loads(self.forevec("search", *arguments, "--db", self.path, "--json").stdout)

    def ids(self, *arguments):
        return [hit["id"] for hit in self.search(*arguments)]

    def search_keyword_texts(self, words):
        return sorted(hit["text"] for hit in self.search(words, "--mode=keyword", "-k", 9999))

    def get_error(self, command, *arguments):
        return self.forevec(command, *arguments, "--db", self.path, status=2).stderr

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            return database.execute(statement).fetchall()


def get_change_counts(summary):
    return [summary[key] for key in ("added", "changed", "removed", "embedded_passages")]
