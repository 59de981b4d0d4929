"""A folder of word lattices in OpenFst's text form."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from snowfall_like.base.storage import atomic_path, check_replaceable, write_json, write_symbols
from snowfall_like.decoding.lattices.lattice import Lattice, Weights

FORMAT_VERSION = 1
SUMMARY_FILE = "lattices.json"


@contextmanager
def lattice_writer(
    folder: Path, words: Sequence[str], weights: Weights
) -> Iterator[Callable[[str, Lattice], None]]:
    """Yield a function of (id, lattice). The folder appears, whole, when the block succeeds."""
    check_replaceable(folder, SUMMARY_FILE, "words.txt", "*.fst.txt")
    with atomic_path(folder) as scratch:
        scratch.mkdir()
        write_symbols(scratch / "words.txt", words)
        write_json(scratch / SUMMARY_FILE, weights._asdict(), FORMAT_VERSION)

        def write(name: str, lattice: Lattice) -> None:
            # An id may hold a slash, which must not lead out of the folder.
            safe = "".join(c if c.isalnum() else quote(c, safe="") for c in name)
            (scratch / f"{safe}.fst.txt").write_text(lattice.openfst_text(), "ascii")

        yield write
