"""Aligning a recording of any length with a text that skips, adds and gets words wrong.

The one search runs on two kinds of graph:

1. A trigram of the text itself. Runs of words that it hears just as the text has them, and in the
   text's order, are anchors. They cut both the frames and the text into short pieces.
2. A piece's own words, with a *gap* arc from each word boundary to itself and to every later one.
   A gap has a fixed cost, passes over the words between, and reads a token that fits any sound.

A piece's graph has a bounded size, so time grows in step with the recording's length.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, groupby, pairwise

import numpy as np

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import join_words
from snowfall_like.decoding.decode_config import AlignConfig
from snowfall_like.decoding.forced_alignment import best_alignment, text_spans
from snowfall_like.decoding.search import Search
from snowfall_like.decoding.text_words import TextWord, text_words
from snowfall_like.decoding.transcript import Passage, Transcript
from snowfall_like.decoding.wildcards import heard_columns, wildcard_arcs
from snowfall_like.decoding.word_times import Heard, Span, timed_words, word_spans
from snowfall_like.lang.lang_dir import Lang, from_ngrams
from snowfall_like.lang.lexicon import UNKNOWN_WORD, Lexicon
from snowfall_like.lm.kneser_ney import train_ngram

_ANCHOR_WORDS = 4
_ANCHOR_MAX_ACTIVE = 500  # it only has to find enough of them
_MOST_REPEATS = 100  # a run that the text has more often is no anchor
_PIECE_WORDS = 10  # at least; a cut takes away context, and each piece has a graph to be built
_REACH_WORDS = 40  # a word further than this from any anchor is taken to be unspoken
_SURE_WORDS = 30  # so many in a row are not found by chance, whatever their share of the text
_CONTRAST, _MOST_CONTRAST, _CONTRAST_FRAMES = 10.0, 30.0, 5000
_PUNCTUATION, _TIE_BREAK = set('.,;:?!”"。，？！'), 0.01


def align_loosely(
    scores: np.ndarray,
    text: str,
    lang: Lang,
    frame_seconds: float,
    heard: Heard,
    config: AlignConfig,
) -> Transcript:
    """The words of `text` that are in the (frames, tokens) scores, and what does not match."""
    words, seconds = text_words(text, lang), heard.seconds
    # What is written as one word, such as "well-known", is found whole or not at all.
    heads = [place for place, word in enumerate(words) if word.written] + [len(words)]
    found: dict[int, Span] = {}
    speech = ~np.isin(scores.argmax(axis=1), [0, lang.separator])
    scale, in_gap = _scale(scores, speech), np.zeros(len(scores), bool)
    for (first, start), (after, end) in pairwise(_cuts(scores, words, heads, lang, config)):
        near = [n for n in range(first, after) if min(n - first, after - n - 1) < _REACH_WORDS]
        places = [place for n in near for place in range(heads[n], heads[n + 1])]
        piece = [words[place] for place in places]
        own = scores[start:end]
        spans, in_gap[start:end] = _align_piece(own, scale, piece, lang, frame_seconds, config)
        found |= {places[number]: span.shifted(start) for number, span in spans.items()}
    _check_match(found, words, speech, seconds, config.min_match)

    every = sorted([*found.values(), *_stray_spans(speech & in_gap, found)], key=lambda s: s.start)
    timed = timed_words(every, [*lang.tokens, UNKNOWN_WORD], frame_seconds, heard, config)
    spoken = tuple(word for word in timed if word.word)
    ends, starts = [0.0, *(w.end for w in spoken)], [*(w.start for w in spoken), seconds]
    bounds = pairwise([-1, *found, len(words)])
    skipped = (join_words(w.written for w in words[a + 1 : b] if w.written) for a, b in bounds)
    return Transcript(
        spoken,
        seconds,
        unspoken=tuple(each for each in map(Passage, skipped, ends, starts) if each.text),
        untranscribed=tuple(Passage("", word.start, word.end) for word in timed if not word.word),
    )


def _scale(scores: np.ndarray, speech: np.ndarray) -> float:
    """The factor that puts the best token of speech `_CONTRAST` above the median one, on average.

    Models differ twofold in that, and so would the right costs of a gap.
    """
    frames = np.flatnonzero(speech)
    some = scores[frames[:: len(frames) // _CONTRAST_FRAMES + 1]]
    contrasts = np.minimum(some.max(axis=1) - np.median(some, axis=1), _MOST_CONTRAST)
    return _CONTRAST / float(contrasts.mean()) if contrasts.any() else 1.0


def _cuts(
    scores: np.ndarray, words: list[TextWord], heads: list[int], lang: Lang, config: AlignConfig
) -> list[tuple[int, int]]:
    """The edges of the pieces, each as the number of a written word and its first frame."""
    cuts, known = [(0, 0)], [place for place, word in enumerate(words) if word.known]
    if len(heads) > 2 * _REACH_WORDS and known:
        # Numbers for names, since words that were only spelt for this text are in no lexicon.
        names = {words[place].spellings: f"W{place}" for place in known}
        text = [names[words[place].spellings] for place in known]
        entries = [
            (name, [lang.tokens[token] for token in way.tokens])
            for ways, name in names.items()
            for way in ways
        ]
        lexicon = Lexicon.from_entries(entries, lang.tokens)
        own = from_ngrams(lexicon, train_ngram([text]), lang.topology, lang.separator)
        beams = replace(config, min_active=0, max_active=_ANCHOR_MAX_ACTIVE)
        path = Search(own.search_graph(), beams).advance(scores).best_path(final=False)
        heard = word_spans(path, [own.words[word] for word in path.words], own)
        for in_heard, in_text in common_runs([span.word for span in heard], text, _ANCHOR_WORDS):
            place = known[in_text + _ANCHOR_WORDS // 2]
            number = bisect_left(heads, place)
            if heads[number] == place and number >= cuts[-1][0] + _PIECE_WORDS:
                cuts.append((number, heard[in_heard + _ANCHOR_WORDS // 2].start))
    return [*cuts, (len(heads) - 1, len(scores))]


def common_runs(left: Sequence[str], right: Sequence[str], size: int) -> list[tuple[int, int]]:
    """A longest list of places, rising on both sides, at which the next `size` words agree.

    This is Hunt and Szymanski's algorithm, which visits only the pairs of places that agree.
    """
    places = defaultdict(list)
    for j in range(len(right) - size, -1, -1):
        places[tuple(right[j : j + size])].append(j)
    # Of the lists with k + 1 pairs, the one that ends earliest in `right`: its end, and its links.
    ends: list[int] = []
    links: list[tuple] = [()]
    for i in range(len(left)):
        if len(matches := places.get(tuple(left[i : i + size]), [])) <= _MOST_REPEATS:
            for j in matches:
                k = bisect_left(ends, j)
                if ends[k : k + 1] != [j]:
                    ends[k : k + 1], links[k + 1 : k + 2] = [j], [((i, j), links[k])]
    pairs, link = [], links[-1]
    while link:
        pair, link = link
        pairs.append(pair)
    return pairs[::-1]


def _align_piece(
    log_probs: np.ndarray,
    scale: float,
    words: list[TextWord],
    lang: Lang,
    frame_seconds: float,
    config: AlignConfig,
) -> tuple[dict[int, Span], np.ndarray]:
    """The words found, by their places in `words`, and which frames are in a gap."""
    scores = scale * log_probs
    # A gap's token is as good as the blank in a pause, so it can last for hours.
    silence = scores[:, [0, lang.separator]].max(axis=1)
    # Speech costs by the tokens that the network begins, since models differ in how they hold them.
    begins = np.diff(scores.argmax(axis=1), prepend=0) != 0
    costs = np.where(begins, config.gap_token_cost, _TIE_BREAK)
    anything = np.maximum(silence, scores.max(axis=1) - costs)
    # A wildcard's tokens cost a little more than a gap's, so a gap beside it leaves it no speech.
    heard = heard_columns(scores, lang.separator, frame_seconds) - _TIE_BREAK
    wildcards = wildcard_arcs(words, lang, config.gap_token_cost + 2 * _TIE_BREAK)
    token, label = scores.shape[1] + heard.shape[1], len(words) + 1
    edges = [place for place, word in enumerate(words) if word.written] + [len(words)]
    # If an unspoken sentence begins like the next one, either beginning fits. Punctuation decides.
    marks = [False, *(word.written[-1:] in _PUNCTUATION for word in words)]
    gaps = [
        (a, b, token, _TIE_BREAK * (marks[a] + marks[b]) - config.gap_cost, label)
        for a, b in combinations_with_replacement(edges, 2)
    ]
    path = best_alignment(
        np.column_stack([scores, heard, anything]),
        [word.spellings for word in words],
        lang,
        replace(config, word_penalty=0.0),
        more_arcs=gaps + wildcards,
    )
    said = [[*words, TextWord("", "", 0)][number - 1] for number in path.words]
    in_gap, found = path.tokens == token, {}
    spans, possible = text_spans(path, said, log_probs, lang, frame_seconds)
    for number, span, is_possible in zip(path.words, spans, possible, strict=True):
        if not is_possible:
            in_gap[span.start : span.end] = True
        elif number != label:
            found[number - 1] = span
    # What is written as one word goes as one.
    for first, after in pairwise(edges):
        if not all(place in found for place in range(first, after)):
            for lost in filter(None, (found.pop(place, None) for place in range(first, after))):
                in_gap[lost.start : lost.end] = True
    return found, in_gap


def _stray_spans(strays: np.ndarray, found: dict[int, Span]) -> list[Span]:
    """A nameless word for the speech in each gap. One frame is none: every gap has to take one."""
    starts = [span.start for span in found.values()]
    # A lone frame that touches a word is the edge of its sound, and may be far from other speech.
    strays, neighbours = strays.copy(), np.convolve(strays, np.ones(3))[1:-1] - strays
    for edge in (frame for span in found.values() for frame in (span.start - 1, span.end)):
        if 0 <= edge < len(strays) and not neighbours[edge]:
            strays[edge] = False
    between = groupby(np.flatnonzero(strays).tolist(), lambda frame: bisect_left(starts, frame))
    groups = (list(frames) for _, frames in between)
    return [Span("", (0,), (frames[0],), frames[-1] + 1) for frames in groups if len(frames) > 1]


def _check_match(
    found: dict[int, Span], words: list[TextWord], speech: np.ndarray, seconds: float, least: float
) -> None:
    """A chapter may be read from a whole book's text, so a good share of either side will do."""
    known = [place for place, word in enumerate(words) if word.known]
    sure = [found[place] for place in known if place in found]
    if any(
        hit and len(list(run)) >= _SURE_WORDS for hit, run in groupby(known, found.__contains__)
    ):
        return
    # In tokens, since it is short words that are found by chance.
    tokens = sum(len(words[place].spellings[0].tokens) for place in known)
    of_text = sum(len(span.tokens) for span in sure) / max(tokens, 1)
    of_speech = sum(speech[span.start : span.end].sum() for span in sure) / max(speech.sum(), 1)
    if not sure or max(of_text, of_speech) < least:
        raise InputError(
            f"the text does not match the audio: only {len(sure)} of its {len(words)} words were "
            f"found in {seconds:.1f} s; check that the two belong together and that the model is "
            "for their language, or lower min_match"
        )
