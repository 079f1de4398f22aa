"""Reads the library search paths, RPATH and RUNPATH, of ELF files."""

import re
import subprocess


def is_linked_binary(path):
    with path.open("rb") as file:
        header = file.read(18)
    return header.startswith(b"\x7fELF") and header[16] in (2, 3)  # ET_EXEC or ET_DYN


def find_binaries(directory):
    return [path for path in directory.rglob("*") if path.is_file() and is_linked_binary(path)]


def find_unsafe_search_paths(binaries):
    """Returns the entries that the loader would resolve against the working directory."""
    return [
        (binary, entry)
        for binary in binaries
        for entries in re.findall(
            r"\(R(?:UN)?PATH\).*?\[(.*)\]",
            subprocess.check_output(["readelf", "--dynamic", binary], text=True),
        )
        for entry in entries.split(":")
        if not re.match(r"/|\$(ORIGIN|\{ORIGIN\})(/|$)", entry)
    ]
