"""A folder of word lattices in OpenFst's text form."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path, write_json
from snowfall_like.lattices.word_lattice import Weights, WordLattice, openfst_text

FORMAT_VERSION = 1
SUMMARY_FILE = "lattices.json"


@contextmanager
def lattice_writer(
    folder: Path, words: Sequence[str], weights: Weights
) -> Iterator[Callable[[str, WordLattice], None]]:
    """Yield a function of (id, lattice). The folder appears, whole, when the block succeeds."""
    is_ours = (folder / SUMMARY_FILE).is_file() or (folder.is_dir() and not any(folder.iterdir()))
    if folder.exists() and not is_ours:
        raise InputError("is in the way of the lattices; move it, or choose another --out", folder)
    with atomic_path(folder) as scratch:
        scratch.mkdir()
        table = "".join(f"{word} {index}\n" for index, word in enumerate(words))
        (scratch / "words.txt").write_text(table, encoding="utf-8")
        write_json(scratch / SUMMARY_FILE, weights._asdict(), FORMAT_VERSION)

        def write(name: str, lattice: WordLattice) -> None:
            # An id may hold a slash, which must not lead out of the folder.
            safe = "".join(c if c.isalnum() else quote(c, safe="") for c in name)
            (scratch / f"{safe}.fst.txt").write_text(openfst_text(lattice, weights), "ascii")

        yield write
