"""A user's grammar: the sentences that a file allows, and what is decoded and refused under it."""

import itertools
import math
import re

import numpy as np
import pytest
import soundfile

from snowfall_like import Decoder, InputError, Lang
from snowfall_like.decoding.vocabulary.grammar_file import read_grammar_file
from snowfall_like.decoding.word_times import Heard
from snowfall_like.recipes.demo_speech.language import new_sentences
from tests.decoding.test_decode_command import TOKENS, spoken
from tests.decoding.test_recognizer import say


def sentences(tmp_path, text):
    """The best score of each sentence of one to five words, which are the letters a to d."""
    (tmp_path / "grammar").write_text(text)
    grammar = read_grammar_file(tmp_path / "grammar", lambda text, _: [*map(ord, text.split())])
    arcs = [*zip(grammar.sources, grammar.destinations, grammar.words, grammar.scores, strict=True)]
    found, paths = {}, {("", grammar.start, 0.0)}
    for _ in range(5):
        paths = {
            (said + chr(word), target, before + score)
            for said, state, before in paths
            for source, target, word, score in arcs
            if source == state
        }
        for said, state, score in paths:
            found[said] = max(found.get(said, -math.inf), score + grammar.final_scores[state])
    return {said: score for said, score in found.items() if score > -math.inf}


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("a b\r\n\n# c\na\na b c\n d  a", "ab|a|abc|da"),
        ("#JSGF V1.0 UTF-8 en;\ngrammar g;\npublic <s> = (a | b) c | d;", "[ab]c|d"),
        ('[\n "a b",\n "\\u0063", "[unk]"\n]', "ab|c"),
        ('["a b"]', "ab"),
        ("grammar x.g; public <s> = <g.t> <x.g.t>; <t> = a | b;", "[ab]{2}"),
        ("public <s> = a b+ [c] | a* d;", "ab+c?|a*d"),
        ("public <s> = ([a] [b])* c <NULL> | d <VOID>;", "(a?b?)*c"),
        ('public <s> = "a b" {tag} <t> <t>; // a\n/* b\n*/ <t> = c | d a;', "ab(c|da){2}"),
        ("public <s> = <t> d; public <u> = b; <t> = a [b <t>] | c;", "(ab)*[ac]d|b"),
        ("public <s> = a <t> | c; <t> = b <s>;", "(ab)*c"),
    ],
)
def test_a_file_allows_the_sentences_of_its_regular_expression(tmp_path, text, pattern):
    every = ("".join(p) for size in range(1, 6) for p in itertools.product("abcd", repeat=size))
    assert set(sentences(tmp_path, text)) == {said for said in every if re.fullmatch(pattern, said)}


def test_weights_count_against_the_best_alternative(tmp_path):
    found = sentences(tmp_path, "public <s> = /10/ a b | /2.5/ a c | /0/ d;")
    assert found == pytest.approx({"ab": 0, "ac": math.log(0.25)})


@pytest.fixture(scope="module")
def lang():
    return Lang.build(TOKENS, ["THE CAT SAT ON THE MAT", "THE CAT IS HERE"])


@pytest.fixture
def grammar(tmp_path):
    (tmp_path / "phrases").write_text("The cat sat on the mat.\nThe radish!\nCAT\n")
    return tmp_path / "phrases"


def pause(frames):
    return spoken("A")[1:].repeat(frames, axis=0)


def test_phrases_are_recognised_and_other_speech_gives_no_words(lang, grammar):
    long = "THE CAT SAT ON THE MAT"
    allowed = {long.replace("SAT", "?AT"): long, "THE RADISH": "THE RADISH", "CAT": "CAT"}
    # More than a phrase, less than one, two of them, and none.
    others = [f"{long} THE CAT IS HERE", "THE CAT SAT", "CAT CAT", "IS HERE", ""]
    found = Decoder(lang, grammar=grammar).decode([*map(spoken, [*allowed, *others])])
    assert [each.text for each in found] == [*allowed.values(), *[""] * len(others)]
    assert all(each.complete for each in found)
    forced = Decoder(lang, grammar=grammar, reject_cost=100).decode([spoken("THE CAT SAT")])
    assert forced[0].words


def test_a_stream_has_a_phrase_between_pauses_and_waits_inside_one(lang, grammar):
    parts = "CAT", 20, "IS HERE", 20, "THE ", 20, "RADISH", 20, "THE CAT SAT", 50, "CAT", 20
    scores = np.concatenate([pause(p) if isinstance(p, int) else spoken(p) for p in parts])
    decoder = Decoder(lang, frame_seconds=0.04, grammar=grammar)
    results = decoder.stream(np.array_split(scores[:, lang.columns], 40), lambda: Heard(99.0), True)
    finals = [transcript for final, transcript in results if final and transcript.words]
    assert [transcript.text for transcript in finals] == ["CAT", "THE RADISH", "CAT"]
    assert finals[1].words[0].start == pytest.approx(60 * 0.04, abs=0.05)
    assert decoder.decode([scores])[0].text == "CAT THE RADISH CAT"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no phrases"),
        ("# CAT\n...\n", "has no phrases"),
        ("public <s> = CAT <s>;", "has no phrases"),
        ("#JSGF V1.0;\ngrammar g;\n<s> = CAT;", "no public rule"),
        ("public <s> = <t>;\n<t> = <t> CAT | MAT;", ":2: <t> is left-recursive"),
        ("public <s> = CAT <s> MAT | ON;", "holds itself before its end"),
        ("public <s> = <anmal>; <animal> = CAT;", "no rule <anmal>; did you mean '<animal>'"),
        ("public <s> = CAT;\n<s> = MAT;", ":2: <s> is defined twice"),
        ("import <a.b>;\npublic <s> = CAT;", ":1: imports are not read"),
        ("\npublic <s> = (CAT | MAT;", ":2: this is not JSGF at ';'"),
        ("public <s> = CAT", ":1: this is not JSGF"),
        ("public <s> = " + "[" * 2000 + "CAT" + "]" * 2000 + ";", "nested too deeply"),
        ("CAT\nROOM 101", ":2: the model's tokens cannot spell '101'"),
        ('{"phrases": ["CAT"]}', "is JSON; give a phrase on each line"),
        ("<grammar><rule>CAT</rule></grammar>", "is XML; give a phrase on each line"),
    ],
    ids=range(15),
)
def test_a_bad_grammar_is_explained(lang, tmp_path, text, message):
    (tmp_path / "bad").write_text(text)
    with pytest.raises(InputError, match=message):
        Decoder(lang, grammar=tmp_path / "bad")


def test_a_grammar_goes_with_no_lm(lang, grammar):
    for settings in ({"boost": grammar}, {"method": "consensus"}):
        with pytest.raises(InputError, match="takes the place of the LM"):
            Decoder(lang, grammar=grammar, **settings)


def test_generated_speech_is_recognised_inside_the_grammar_only(cli, demo_run, tmp_path):
    rng, seen = np.random.default_rng(0), set()
    listed, others = new_sentences(200, seen, rng), new_sentences(20, seen, rng)
    (tmp_path / "phrases").write_text("\n".join(listed))
    paths = [tmp_path / f"{seed}.wav" for seed in range(40)]
    for seed, text in enumerate(listed[:20] + others):
        soundfile.write(paths[seed], say(text.split(), seed), 16000)
    result = cli("transcribe", demo_run / "exp", *paths, "--grammar", tmp_path / "phrases")
    lines = result.stdout.splitlines()
    assert sum(line == text for line, text in zip(lines[:20], listed, strict=False)) >= 19
    assert lines[20:].count("") >= 18
