"""A user's grammar, a phrase a line, Vosk's JSON list or JSGF, as an acceptor of words."""

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from snowfall_like.base import file_kinds
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.lang.grammar import Grammar

# pyjsgf would not do: it reads `(a | b) c | d` as `(a | b) (c | d)`, and fails on long lists.
_JSGF = r"""
start: header? (imported | rule)*
header: "grammar" WORD ";"
imported: "import" NAME ";"
rule: [PUBLIC] NAME "=" choice ";"
choice: option ("|" option)*
option: [WEIGHT] item+
?item: WORD | QUOTED | NAME | "(" choice ")" | "[" choice "]" -> optional
     | item "*" -> any_times | item "+" -> repeated
PUBLIC: "public"
NAME: /<[^<>\s]+>/
WORD: /[^\s;=|*+<>()\[\]{}\/"#]+/
QUOTED: /"[^"]*"/
WEIGHT: /\/\s*(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[fF]?\s*\//
%ignore /\s+|#JSGF[^;\n]*;?|\/\/[^\n]*|\/\*[\s\S]*?\*\/|\{(\\.|[^\\}])*\}/i
"""
_IS_JSGF = re.compile(r"^\s*#JSGF|<[^<>\s]+>\s*=", re.IGNORECASE)
_MAX_ARCS = 1_000_000
_START, _END = 0, 1

# The ids of the words in a text, given with its line.
WordIds = Callable[[str, int], Sequence[int]]
Item = Tree | Token


def read_grammar_file(path: StrPath, word_ids: WordIds, encoding: str | None = None) -> Grammar:
    lines = list(read_lines(path, encoding=encoding, keep_blank=True))
    text, builder = "\n".join(line for _, line in lines), _Builder(path, word_ids)
    try:
        if kind := file_kinds.text_kind(text):
            for phrase in _listed_phrases(text, kind, path):
                builder.add_words(word_ids(phrase, 1), _START, _END)
        elif _IS_JSGF.search(text):
            builder.add_jsgf(text)
        else:
            for number, line in lines:
                if line.split()[:1] not in ([], ["#"], [";;;"]):
                    builder.add_words(word_ids(line, number), _START, _END)
    except RecursionError:
        raise InputError("the rules are nested too deeply; write some of them out", path) from None
    return builder.without_epsilons()


def _listed_phrases(text: str, kind: str, path: StrPath) -> list[str]:
    """Without Vosk's `[unk]`, which stands for other speech: that gives no words here anyway."""
    try:
        phrases = json.loads(text) if kind == file_kinds.JSON else None
    except ValueError as error:
        raise InputError(f"is not valid JSON ({error}); mend it", path) from None
    if not (isinstance(phrases, list) and all(isinstance(phrase, str) for phrase in phrases)):
        raise InputError(
            f"is {kind}; give a phrase on each line, a JSON list of them, or JSGF", path
        )
    return [unicodedata.normalize("NFC", phrase.replace("[unk]", " ")) for phrase in phrases]


@cache
def _parser() -> Lark:
    return Lark(_JSGF, parser="lalr")


class _Builder:
    """Each `add` puts paths between two states, and no arc into the first or out of the second."""

    def __init__(self, path: StrPath, word_ids: WordIds) -> None:
        self._path, self._word_ids = path, word_ids
        self._arcs: list[list[tuple[int, int, float]]] = [[], []]  # (target, word or 0, score)
        self._count = 0
        self._after: dict[tuple[int, int], int] = {}  # so that phrases share their beginnings
        self._rules: dict[str, Tree] = {}
        self._own_names: set[str] = set()  # the grammar's, which may stand before a rule's
        self._open: dict[str, tuple[int, int]] = {}  # the ends of the rules being written out

    def add_jsgf(self, text: str) -> None:
        try:
            tree: Tree[Any] = _parser().parse(text)
        except UnexpectedInput as error:
            place = text.split("\n")[error.line - 1][error.column - 1 :][:20]
            message = f"this is not JSGF at {place!r}; check the brackets, and the ; of each rule"
            raise InputError(message, self._path, error.line) from None
        public: list[Token] = []
        for statement in (each for each in tree.children if isinstance(each, Tree)):
            parts: list[Any] = statement.children
            if statement.data == "header":
                self._own_names = {str(parts[0]), parts[0].rpartition(".")[2]}
                continue
            if statement.data == "imported":
                raise self._error("imports are not read; copy the rules in", parts[0])
            is_public, name, choice = parts
            if self._rules.setdefault(name, choice) is not choice:
                raise self._error(f"{name} is defined twice; join the two with |", name)
            public += [name] if is_public else []
        if not public:
            raise InputError("the grammar has no public rule; write `public <NAME> =`", self._path)
        for name in public:
            self._add(name, _START, _END)

    def add_words(self, words: Sequence[int], source: int, target: int) -> None:
        for word in words[:-1]:
            source = self._followed(source, word)
        self._arc(source, target, words[-1] if words else 0)

    def without_epsilons(self) -> Grammar:
        """Only the states that a word leads to are kept. An empty sentence is always allowed."""
        numbers, states, finals, arcs = {_START: 0}, [_START], [], []
        for number, state in enumerate(states):
            reached, waiting = defaultdict(lambda: -math.inf, {state: 0.0}), [state]
            while waiting:
                for target, word, score in self._arcs[source := waiting.pop()]:
                    if not word and reached[source] + score > reached[target]:
                        reached[target] = reached[source] + score
                        waiting.append(target)
            for source, before in reached.items():
                for target, word, score in self._arcs[source]:
                    if word:
                        if numbers.setdefault(target, len(states)) == len(states):
                            states.append(target)
                        arcs.append((number, numbers[target], word, before + score))
            self._check_size(len(arcs))
            finals.append(reached[_END])
        if max(finals[1:], default=-math.inf) == -math.inf:
            raise InputError("the grammar has no phrases; give one a line, or JSGF", self._path)
        no_backoff = [-1] * len(states), [0.0] * len(states)
        return Grammar(
            0, *map(np.array, [*no_backoff, [0.0, *finals[1:]], *zip(*arcs, strict=True)])
        )

    def _add(self, item: Item, source: int, target: int) -> None:
        if isinstance(item, Token):
            if item.type == "NAME":
                self._add_rule(item, source, target)
            else:
                self.add_words(self._word_ids(item.strip('"'), item.line or 0), source, target)
        elif item.data == "choice":
            self._add_choice(item.children, source, target)
        else:
            first, last = self._state(), self._state()
            self._arc(source, first)
            if item.data == "optional":  # it keeps `target`, so a rule may end with `[<itself>]`
                last = target
            else:
                self._arc(last, first)
                self._arc(last, target)
            self._add(item.children[0], first, last)
            if item.data != "repeated":
                self._arc(source, target)

    def _add_choice(self, options: list[Any], source: int, target: int) -> None:
        weights = [float((option.children[0] or "1").strip("/fF")) for option in options]
        most = max(weights)
        for option, weight in zip(options, weights, strict=True):
            if not weight:
                continue
            state, (_, *items, last) = source, option.children
            if weight < most:
                self._arc(source, state := self._state(), score=math.log(weight / most))
            for item in items:
                if isinstance(item, Token) and item.type == "WORD":
                    state = reduce(self._followed, self._word_ids(item, item.line or 0), state)
                else:
                    self._add(item, state, state := self._state())
            self._add(last, state, target)

    def _add_rule(self, name: Token, source: int, target: int) -> None:
        grammar, _, rule = name[1:].rpartition(".")
        if grammar in self._own_names and name not in self._rules:
            name = name.update(value=f"<{rule}")
        if name in self._open:
            entry, end = self._open[name]
            if end != target:
                message = f"{name} is left-recursive, or holds itself before its end"
                raise self._error(f"{message}; repeat with + or *, as in `<a> (and <a>)*`", name)
            self._arc(source, entry)
        elif name in self._rules:
            self._arc(source, entry := self._state())
            self._open[name] = entry, target
            self._add(self._rules[name], entry, target)
            del self._open[name]
        elif name == "<NULL>":
            self._arc(source, target)
        elif name != "<VOID>":
            raise self._error(
                f"there is no rule {name}; {suggest(name, map(str, self._rules))}", name
            )

    def _followed(self, source: int, word: int) -> int:
        if (source, word) not in self._after:
            self._after[source, word] = self._state()
            self._arc(source, self._after[source, word], word)
        return self._after[source, word]

    def _state(self) -> int:
        self._arcs.append([])
        return len(self._arcs) - 1

    def _arc(self, source: int, target: int, word: int = 0, score: float = 0.0) -> None:
        self._arcs[source].append((target, word, score))
        self._count += 1
        self._check_size(self._count)

    def _check_size(self, arcs: int) -> None:
        if arcs > _MAX_ARCS:
            message = f"written out, the grammar has over {_MAX_ARCS:,} arcs"
            raise InputError(f"{message}; shorten it, or train an LM on its phrases", self._path)

    def _error(self, message: str, place: Token) -> InputError:
        return InputError(message, self._path, place.line)
