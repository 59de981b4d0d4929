"""`lang` on the files that people bring, judged by what the resulting graph recognises."""

import json
import math
import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_arrays, write_arrays
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search
from snowfall_like.lang.lang_dir import LangDir

pytestmark = pytest.mark.usefixtures("k2")

LEXICON = "I AY\nEYE AY\nSEE S IY\nSEA S IY\nSEAT S IY T\nTHE DH AH\n#HASH HH AE SH\n"
TEXT = "I SEE THE SEA\nTHE EYE\nI SEE THE SEAT\nI SEE #HASH\n" * 3
FILES = "--lexicon lexicon --lm-text text"


@pytest.fixture
def lang(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lexicon").write_text(LEXICON)
    Path("text").write_text(TEXT)
    return lambda options, **keywords: cli("lang", "--out", "lang", *options.split(), **keywords)


def recognise(spoken, blanks=True):
    """The words for a frame of each token, with a blank after it."""
    made = LangDir("lang")
    ids = [made.tokens.index(token) for token in spoken.split()]
    frames = [frame for token in ids for frame in ([token, 0] if blanks else [token])]
    scores = 30.0 * np.eye(len(made.tokens))[frames]
    path = Search(made.search_graph(), SearchConfig()).advance(scores).best_path()
    return " ".join(made.words[word] for word in path.words)


def test_cmudict_is_the_default_lexicon(lang):
    Path("text").write_text("I READ THE BOOK\nTHE RED ZZYZXQ\n" * 3)
    assert "no pronunciation and cannot be recognised" in lang("--lm-text text").stderr
    assert len(LangDir("lang").tokens) == 1 + 39 + 1  # with the blank and SPN
    assert recognise("AY R EH D DH AH B UH K") == "I READ THE BOOK"
    assert recognise("DH IY R EH D") == "THE RED"


def test_homophones_prefixes_and_a_word_with_a_hash(lang):
    lang(FILES)
    assert recognise("AY S IY DH AH S IY") == "I SEE THE SEA"
    assert recognise("DH AH AY") == "THE EYE"
    assert recognise("AY S IY DH AH S IY T") == "I SEE THE SEAT"
    assert recognise("AY S IY HH AE SH") == "I SEE #HASH"


def test_an_arpa_gives_the_same_graph_as_its_text(lang, cli):
    lang(f"{FILES} --order 2")
    trained = LangDir("lang").search_graph()
    cli("lm", "train", "text", "--order", "2", "--out", "lm.arpa")
    lang("--lexicon lexicon --arpa lm.arpa")
    read = LangDir("lang").search_graph()
    assert read.num_arcs == trained.num_arcs
    assert np.sort(read.scores) == pytest.approx(np.sort(trained.scores), abs=1e-4)


def test_another_letter_case_is_matched_with_a_note(lang):
    Path("lexicon").write_text(LEXICON + "<UNK> SPN\n")
    Path("text").write_text(TEXT.lower() + "the <unk>\n")
    assert "another letter case" in lang(FILES).stderr
    assert recognise("AY S IY DH AH S IY") == "I SEE THE SEA"
    assert recognise("DH AH SPN") == "THE <UNK>"


def test_letters(lang):
    lang("--lm-text text --units letters")
    assert recognise("▁ I ▁ S E E ▁ T H E ▁ S E A T") == "I SEE THE SEAT"


def test_bpe_pieces_spell_their_words(lang):
    lang("--lm-text text --units bpe --bpe-size 16")
    lexicon = LangDir("lang").lexicon
    ids = [t for word in ("THE", "EYE") for t in lexicon.pronunciations(word)[0].tokens]
    pieces = [lexicon.tokens[token] for token in ids]
    assert len(lexicon.tokens) == 16 and len(pieces) < len("▁THE▁EYE")
    assert "".join(pieces) == "▁THE▁EYE"
    assert recognise(" ".join(pieces)) == "THE EYE"


@pytest.mark.parametrize(("topology", "fits"), [("standard", False), ("modified", True)])
def test_only_the_modified_topology_doubles_a_letter_without_a_blank(lang, topology, fits):
    lang(f"--lm-text text --units letters --topology {topology}")
    assert (recognise("▁ I ▁ S E E", blanks=False) == "I SEE") == fits


def test_g2p_adds_the_words_that_the_lexicon_lacks(lang):
    sounds = {"B": "b", "D": "d", "K": "k", "A": "aa", "O": "ow"}
    words = ["".join(letters) for letters in product("BDK", "AO", "BDK")]
    rows = (f"{word} {' '.join(map(sounds.get, word))}\n" for word in words if word != "DOK")
    Path("lexicon").write_text("".join(rows))
    Path("text").write_text("BAD DOK\nKOB BAD\n")
    assert "DOK" in lang(FILES).stderr and "DOK" not in LangDir("lang").words
    lang(f"{FILES} --g2p")
    assert recognise("b aa d d ow k") == "BAD DOK"


def test_another_models_letters_need_a_separator_only_between_words(lang):
    Path("vocab.json").write_text(json.dumps({t: i for i, t in enumerate([*"|aehisty", "<pad>"])}))
    assert "#HASH" in lang("--lm-text text --tokens vocab.json").stderr
    assert recognise("t h e | e y e") == recognise("t h e | e y e |") == "THE EYE"


def test_another_models_phones_keep_their_order(lang):
    phones = ["<blk>", "T", "SH", "S", "IY", "HH", "DH", "AY", "AH", "AE", "UNUSED"]
    Path("tokens").write_text("\n".join(phones))
    lang(f"{FILES} --tokens tokens")
    assert LangDir("lang").tokens == phones
    assert recognise("DH AH AY") == "THE EYE"


@pytest.mark.parametrize(
    ("lexicon", "options", "message"),
    [
        ("I AY\n#0 S\n", FILES, "lexicon:2: '#0' is a symbol"),
        ("I AY\n<eps> S\n", FILES, "lexicon:2: '<eps>' is a symbol"),
        ("I AY\nSEE\n", FILES, "lexicon:2: the word 'SEE' has no phones"),
        ("OUI W IY\n", FILES, "no word"),
        (LEXICON, "--lexicon lexicon", "a language model is needed"),
        (LEXICON, "--lexicon lexicon --arpa nowhere", "nowhere: no such file"),
        (LEXICON, f"{FILES} --arpa text", "do not go together"),
        (LEXICON, f"{FILES} --units letters", "do not go together"),
        (LEXICON, f"{FILES} --order 0", "order"),
        (LEXICON, "--lm-text text --units bpe", "too small for 500 BPE tokens"),
    ],
    ids=lambda value: value.split()[-1],
)
def test_bad_input_is_explained_and_leaves_nothing(lang, lexicon, options, message):
    Path("lexicon").write_text(lexicon)
    assert message in lang(options, status=2).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["lexicon", "text"]


def test_the_arc_limit_stops_a_build_and_keeps_the_old_folder(lang, monkeypatch):
    lang(FILES)
    before = LangDir("lang")
    monkeypatch.setattr(limits, "MAX_GRAPH_ARCS", before.search_graph().num_arcs - 1)
    assert "over the limit" in lang(FILES, status=2).stderr
    assert LangDir("lang").digest == before.digest


def test_a_folder_with_other_files_is_not_replaced(lang):
    lang(FILES)
    Path("lang/notes").write_text("mine")
    assert "holds notes" in lang(FILES, status=2).stderr
    assert Path("lang/notes").read_text() == "mine"


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def open_whole(folder):
    from snowfall_like.lang.grammar import Grammar

    made = LangDir(folder)
    grammar = Grammar.load(made.folder / "G.safetensors", len(made.words))
    return made.tokens, made.lexicon, made.search_graph(), grammar


def test_a_lang_folder_never_runs_code(lang):
    lang(FILES)
    read = sorted(set(Path("lang").iterdir()) - {Path("lang/G.arpa.gz"), Path("lang/L.fst.txt")})
    assert len(read) == 7
    for path in read:
        sound = path.read_bytes()
        path.write_bytes(pickle.dumps(Touch()))
        with pytest.raises(InputError, match=path.name):
            open_whole("lang")
        path.write_bytes(sound)
    open_whole("lang")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        *(("HLG", name, 10_000) for name in ("destinations", "labels", "words", "arc_starts")),
        ("HLG", "scores", math.nan),
        ("HLG", "final_scores", math.inf),
        ("G", "backoff_states", 10_000),
        ("G", "words", -1),
    ],
)
def test_a_graph_that_would_crash_a_search_is_refused(lang, file, name, value):
    lang(FILES)
    path = f"lang/{file}.safetensors"
    arrays = read_arrays(path, 1)
    arrays[name][1] = value
    write_arrays(path, arrays, 1)
    with pytest.raises(InputError, match="is not a sound"):
        open_whole("lang")
