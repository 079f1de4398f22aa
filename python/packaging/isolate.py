"""Renames the wheel's bundled libraries and all of their symbols with a private prefix.

usage: isolate.py PACKAGE

A process may load another libstdc++, oneDNN or SQLite, as PyTorch does. The dynamic linker would
otherwise mix symbols from both copies, depending on the import order.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

# Shared with PyTorch: in training, two spin-waiting OpenMP thread pools would compete for cores.
SHARED_LIBRARY = "libgomp.so.1"


def add_private_prefix(name: str) -> str:
    return f"forevec_{name}"


def read_defined_symbols(library: Path) -> set[str]:
    with library.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        assert isinstance(table, SymbolTableSection)
        # Absolute symbols are version names.
        symbols = (
            symbol
            for symbol in table.iter_symbols()
            if symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")
        )
        return {symbol.name for symbol in symbols if symbol.name}


def run_patchelf(file: Path, *options: str) -> None:
    subprocess.run(["patchelf", *options, file], check=True)


def rename_symbol_versions(file: Path) -> None:
    """Renames libstdc++'s symbol versions, which auditwheel would treat as system requirements."""
    with file.open("r+b") as stream:
        name_table = ELFFile(stream).get_section_by_name(".dynstr")
        assert name_table is not None
        renamed_data = (
            name_table.data().replace(b"GLIBCXX_", b"FOREVEC_").replace(b"CXXABI_", b"FVCABI_")
        )
        stream.seek(name_table["sh_offset"])
        stream.write(renamed_data)


def isolate_libraries(package: Path) -> None:
    directory = package / "lib"
    # A wheel cannot contain symlinks, so each library is renamed to its soname.
    links = {link: link.resolve() for link in directory.iterdir() if link.is_symlink()}
    for link, target in links.items():
        target.replace(link)

    libraries = sorted(file for file in directory.iterdir() if file.name != SHARED_LIBRARY)
    symbols = set().union(*map(read_defined_symbols, libraries))
    replace_options = [
        ["--replace-needed", library.name, add_private_prefix(library.name)]
        for library in libraries
    ]
    with tempfile.NamedTemporaryFile("w") as name_table:
        name_table.writelines(f"{symbol} {add_private_prefix(symbol)}\n" for symbol in symbols)
        name_table.flush()
        for file in [*package.glob("*.so"), *libraries]:
            subprocess.run(["strip", file], check=True)
            rename_symbol_versions(file)
            run_patchelf(file, "--rename-dynamic-symbols", name_table.name)
            run_patchelf(
                file, *(option for option_group in replace_options for option in option_group)
            )
            run_patchelf(file, "--set-rpath", "$ORIGIN" if file in libraries else "$ORIGIN/lib")
    for library in libraries:
        run_patchelf(library, "--set-soname", add_private_prefix(library.name))
        library.rename(directory / add_private_prefix(library.name))


if __name__ == "__main__":
    isolate_libraries(Path(sys.argv[1]))
