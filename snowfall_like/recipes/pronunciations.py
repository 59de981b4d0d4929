"""Pronunciation probabilities: how often the training set's speakers chose each variant."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from snowfall_like.base.device import choose_device
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.decode_config import AlignConfig, AudioConfig
from snowfall_like.decoding.forced_alignment import best_alignment
from snowfall_like.decoding.word_times import word_spans
from snowfall_like.lang.lang_dir import Lang
from snowfall_like.lang.lexicon import Lexicon, Pronunciation, transcript_words
from snowfall_like.recognition.audio_scores import AudioScorer
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.recognition.model_scores import model_scores

logger = logging.getLogger(__name__)

Counts = Counter[tuple[str, tuple[int, ...]]]  # by word and tokens, without a separator


def estimate_pronunciations(exp: Path, train: Path, device: str) -> None:
    """Replace the lang folder of the model `exp` by one with the probabilities of the set `train`.

    The counts do not depend on the probabilities that it has, so a second call changes nothing.
    """
    chosen = choose_device(device)
    experiment = Experiment.load(exp, chosen)
    lang = experiment.lang
    if not any(lang.lexicon.pronunciations(word)[1:] for word in lang.words[1:]):
        logger.info("no word has several pronunciations")
        return
    scorer = AudioScorer(experiment.model, len(lang.tokens), AudioConfig(), chosen)
    scored = tqdm(model_scores(scorer, PreparedSet(train)), "align", unit="utt", disable=None)
    counts = count_pronunciations(((each.log_probs, each.text) for each in scored), lang)
    logger.info("counted the pronunciations of %s running words", f"{counts.total():,}")
    lexicon = with_probabilities(lang.lexicon, counts, lang.separator)
    parts = lang.words, lang.grammar, lang.lm, lang.topology, lang.separator, lang.columns
    Lang(lexicon, *parts).save(lang.folder)


def count_pronunciations(utterances: Iterable[tuple[np.ndarray, str]], lang: Lang) -> Counts:
    """Align each text to its (frames, tokens) scores, with all of a word's variants alike."""
    counts: Counts = Counter()
    lexicon, config = lang.lexicon, AlignConfig()
    for log_probs, text in utterances:
        words = transcript_words(lexicon, text)
        variants = [[Pronunciation(p.tokens) for p in lexicon.pronunciations(w)] for w in words]
        if not all(variants) or not any(each[1:] for each in variants):
            continue
        path = best_alignment(log_probs, variants, lang, config)
        if path.complete:
            counts.update((span.word, span.tokens) for span in word_spans(path, words, lang))
    return counts


def with_probabilities(lexicon: Lexicon, counts: Counts, separator: int = 0) -> Lexicon:
    """Each variant gets its count + 1 over its word's highest count + 1.

    So the commonest costs nothing, and a word with many variants loses nothing to one with few. A
    word that was never heard keeps the probabilities that it has.
    """
    table = {}
    for word in lexicon.words:
        variants = lexicon.pronunciations(word)
        heard = [counts[word, tuple(t for t in p.tokens if t != separator)] for p in variants]
        if any(heard):
            shares = [(count + 1) / (max(heard) + 1) for count in heard]
            pairs = zip(variants, shares, strict=True)
            variants = tuple(Pronunciation(p.tokens, math.log(share)) for p, share in pairs)
        table[word] = variants
    return Lexicon(lexicon.tokens, table, lexicon.unknown)
