"""The pronunciations of a few words, without the seconds that parsing a large lexicon takes."""

from bisect import bisect_left, bisect_right

from snowfall_like.base.storage import read_json
from snowfall_like.graphs.lang_dir import LangDir
from snowfall_like.lang.lexicon import FORMAT_VERSION


class Spellings:
    """Bisects the lang folder's lexicon.txt: sorted lines of `WORD PROBABILITY TOKEN...`."""

    def __init__(self, lang: LangDir) -> None:
        self._lang = lang
        self._ids = {token.encode(): index for index, token in enumerate(lang.tokens)}
        path = lang.folder / "lexicon.txt"
        lines = path.read_bytes().splitlines() if path.is_file() else []
        summary = read_json(lang.folder / "lexicon.json", FORMAT_VERSION)
        self._lines = lines if len(lines) == summary.get("pronunciations") else []

    def __call__(self, word: str) -> list[tuple[int, ...]]:
        first = bisect_left(self._lines, word.encode(), key=_word)
        end = bisect_right(self._lines, word.encode(), first, key=_word)
        found = [
            tuple(self._ids.get(token, 0) for token in line.split()[2:])
            for line in self._lines[first:end]
        ]
        if found and all(tokens and all(tokens) for tokens in found):
            return found
        # The file was changed. The full reader copes with that, or says what is wrong.
        return [each.tokens for each in self._lang.lexicon.pronunciations(word)]


def _word(line: bytes) -> bytes:
    return line.partition(b" ")[0]
