"""The objective written out over every path of a tiny problem, sharing no code with the engines."""

import math
from collections import Counter
from functools import cache
from itertools import pairwise, product

import jiwer
import torch

from snowfall_like import Lexicon

# Two pronunciations with probabilities, homophones, a prefix, doubled tokens in and across words.
ENTRIES = [
    ("A", ["a"], 1.0),
    ("AB", ["a", "b"], 0.7),
    ("AB", ["b"], 0.3),
    ("BEE", ["b"], 1.0),
    ("BB", ["b", "b"], 1.0),
    ("BA", ["b", "a"], 1.0),
]
TRANSCRIPTS = ["A AB", "AB BEE A", "BB", "BA A", "A WHAT"]
LEXICON = Lexicon.from_entries(ENTRIES)
SIZE = len(LEXICON.tokens)
COUNTS = Counter(LEXICON.resolve(word) for text in TRANSCRIPTS for word in text.split())
MASS = COUNTS.total() + len(TRANSCRIPTS)


@cache
def alignments(frames, topology):
    """Every (token read, token begun or 0) sequence."""
    found = []
    for read in product(range(SIZE), repeat=frames):
        options = []
        for before, token in pairwise((0, *read)):
            repeat = token != 0 and token == before
            options.append(([0, token] if topology == "modified" else [0]) if repeat else [token])
        found += [(read, begun) for begun in product(*options)]
    return found


@cache
def parses(tokens):
    """Every (words, pronunciation log probability) that spells `tokens` with training words."""
    if not tokens:
        return [((), 0.0)]
    return [
        ((word, *rest), log_prob + more)
        for word in COUNTS
        for spelling, log_prob in LEXICON.pronunciations(word)
        if tokens[: len(spelling)] == spelling
        for rest, more in parses(tokens[len(spelling) :])
    ]


def unigram(words):
    return sum(math.log(COUNTS[word] / MASS) for word in words) + math.log(len(TRANSCRIPTS) / MASS)


class Utterance:
    def __init__(self, text, frames, topology):
        self.words = tuple(LEXICON.resolve(word) for word in text.split())
        paths = alignments(frames, topology)
        self.spellings = [tuple(token for token in begun if token) for _, begun in paths]
        self.labels = {
            name: torch.nn.functional.one_hot(
                torch.tensor([path[k] for path in paths]), SIZE
            ).double()
            for k, name in enumerate(["tokens", "onsets"])
        }
        self.pairs = torch.zeros(len(paths), SIZE, SIZE, dtype=torch.float64)
        for n, spelling in enumerate(self.spellings):
            for pair in pairwise((0, *spelling, 0)):
                self.pairs[(n, *pair)] += 1

    def _over_parses(self, score):
        sums = [
            sum(math.exp(score(*parse)) for parse in parses(tokens)) for tokens in self.spellings
        ]
        return torch.tensor(sums, dtype=torch.float64).log()

    def spoken_as(self, words):
        return self._over_parses(
            lambda parsed, log_prob: log_prob if parsed == words else -math.inf
        )

    def acoustic(self, x):
        return (self.labels["tokens"] * x).sum((1, 2))

    def numerator(self, x, bigram):
        return self.acoustic(x) + (self.pairs * bigram).sum((1, 2)) + self.spoken_as(self.words)

    def competitors(self, graph, x, bigram, lm_scale=1.0):
        if graph == "bigram":
            return self.acoustic(x) + lm_scale * (self.pairs * bigram).sum((1, 2))
        return self.acoustic(x) + self._over_parses(
            lambda words, log_prob: lm_scale * unigram(words) + log_prob
        )

    def posteriors(self, scores, labels):
        return (scores.softmax(0)[:, None, None] * self.labels[labels]).sum(0)

    def terms(self, x, bigram, config, held=None):
        """(mmi, risk). `held` is the (x, bigram) at which the objective's constants are taken."""
        held_x, held_bigram = held or (x.detach(), bigram.detach())
        boosted = x - config.boost * self.posteriors(self.numerator(held_x, held_bigram), "tokens")
        denominator = self.competitors(config.denominator, boosted, held_bigram)
        mmi = config.den_scale * denominator.logsumexp(0) - self.numerator(x, bigram).logsumexp(0)

        x, held_x = x * config.acoustic_scale, held_x * config.acoustic_scale
        if config.risk == "mwer":
            return mmi, self.word_errors(x, config)
        graph = config.competitors
        if graph == "auto":
            graph = "decoding" if config.risk == "posterior" else "bigram"
        rivals = self.competitors(graph, x, held_bigram, config.lm_scale)
        reach, frames = config.tolerance, len(x)

        def around(values, t):
            return values[max(t - reach, 0) : max(t + reach + 1, 0)].sum(0)

        if config.risk == "posterior":
            reference = self.posteriors(self.numerator(x, bigram * config.lm_scale), config.labels)
            gap = reference - self.posteriors(rivals, config.labels)
            return mmi, sum(around(gap, t).abs().sum() for t in range(-reach, frames + reach)) / (
                2 * reach + 1
            )
        labels = "tokens" if config.risk == "smbr" else "onsets"
        reference = self.posteriors(self.numerator(held_x, held_bigram * config.lm_scale), labels)
        near = torch.stack([around(reference, t).clamp(max=1) for t in range(frames)])
        if config.risk == "smbr":
            near[:, 0] = reference[:, 0]
            errors = frames - (self.labels[labels] * near).sum((1, 2))
        else:
            begun = self.labels[labels][..., 1:]
            errors = (
                reference[:, 1:].sum() + begun.sum((1, 2)) - 2 * (begun * near[:, 1:]).sum((1, 2))
            )
        return mmi, (rivals.softmax(0) * errors).sum()

    def word_errors(self, x, config):
        best = {}
        for tokens, acoustic in zip(self.spellings, self.acoustic(x).tolist(), strict=True):
            for words, log_prob in parses(tokens):
                score = acoustic + log_prob + config.lm_scale * unigram(words)
                best[words] = max(best.get(words, -math.inf), score)
        hypotheses = sorted(best, key=best.get)[-config.nbest :]
        scores = [
            (self.acoustic(x) + self.spoken_as(words)).logsumexp(0)
            + config.lm_scale * unigram(words)
            for words in hypotheses
        ]
        errors = []
        for words in hypotheses:
            # The leading word lets jiwer take empty sentences.
            counted = jiwer.process_words(" ".join(["-", *self.words]), " ".join(["-", *words]))
            errors.append(counted.insertions + counted.deletions + counted.substitutions)
        return (torch.stack(scores).softmax(0) * torch.tensor(errors)).sum()
