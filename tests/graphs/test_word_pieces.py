"""Perfect scores of a real tokenizer's pieces give back the words."""

import io

import numpy as np
import pytest
import sentencepiece

from snowfall_like import Decoder, InputError, Lang
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram

_RNG = np.random.default_rng(0)
_SYLLABLES = [a + b + c for a in "bdkst" for b in "aeo" for c in ("", "n", "r")]
WORDS = sorted({"".join(_RNG.choice(_SYLLABLES, _RNG.integers(1, 5))) for _ in range(300)})
TEXT = [" ".join(_RNG.choice(WORDS, 6)) for _ in range(400)]
SAID = TEXT[:40]
FOREIGN = ["ba zoë ka", "été €5"]


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    path = tmp_path_factory.mktemp("pieces") / "lm.arpa"
    write_arpa(train_ngram([line.upper().split() for line in TEXT], 2), path)
    return path


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def model(request):
    proto = io.BytesIO()
    options = {"model_type": request.param, "vocab_size": 120, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_writer=proto, **options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


def decoded(lang, rows, blank):
    frames = ([f for token in row for f in (token, blank)] for row in rows)
    scores = [12 * np.eye(len(lang.tokens), dtype=np.float32)[each] for each in frames]
    return [transcript.text.lower() for transcript in Decoder(lang).decode(scores)]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_sentencepiece_model_spells_the_words(model, arpa, tmp_path, cli, as_file):
    (path := tmp_path / "pieces").write_bytes(model.serialized_model_proto())
    lang = Lang.build(path if as_file else model, arpa, open_vocabulary=False)
    assert decoded(lang, model.encode(SAID), len(model)) == SAID
    for word in lang.words[1:]:
        (only,) = lang.lexicon.pronunciations(word)
        assert word == "<UNK>" or [t - 1 for t in only.tokens] == model.encode(word.lower())
    if as_file:
        cli("lang", "--tokens", path, "--arpa", arpa, "--out", tmp_path / "lang")
        said = [*SAID, "kakakakakorko ba"]  # the LM lacks a word
        assert decoded(Lang.load(tmp_path / "lang"), model.encode(said), len(model)) == said
        path.write_bytes(path.read_bytes()[:-3])
        with pytest.raises(InputError, match="damaged tokenizer"):
            Lang.build(path, arpa)


@pytest.mark.parametrize("is_open", [False, True])
def test_with_tokens_alone_any_spelling_is_accepted(model, arpa, is_open):
    lang = Lang.build(model.id_to_piece([*range(len(model))]), arpa, open_vocabulary=is_open)
    letters = [model.piece_to_id([*f" {line}".replace(" ", "▁")]) for line in SAID]
    sentencepiece.set_random_generator_seed(0)
    sampled = model.encode(SAID, enable_sampling=True, alpha=0.3, num_threads=1)
    for rows in model.encode(SAID), sampled, letters:
        assert decoded(lang, rows, len(model)) == SAID


@pytest.mark.parametrize("kind", ["SentencePieceBPE", "ByteLevelBPE", "BertWordPiece"])
def test_a_transformers_tokenizer_spells_the_words(kind, arpa, tmp_path):
    tokenizers, transformers = map(pytest.importorskip, ("tokenizers", "transformers"))
    options = {"add_prefix_space": True} if kind == "ByteLevelBPE" else {}
    trained = getattr(tokenizers, f"{kind}Tokenizer")(**options)
    size = 330 if kind == "ByteLevelBPE" else 100
    trained.train_from_iterator(TEXT, size, special_tokens=["[UNK]"], show_progress=False)
    trained.save(path := str(tmp_path / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=path, pad_token="<none>")
    rows = tokenizer(SAID, add_special_tokens=False).input_ids
    for given in tokenizer, path, trained.get_vocab():
        lang = Lang.build(given, arpa, open_vocabulary=False)
        assert decoded(lang, rows, tokenizer.pad_token_id) == SAID
    if kind == "ByteLevelBPE":
        rows = tokenizer(FOREIGN, add_special_tokens=False).input_ids
        assert decoded(Lang.build(path, arpa), rows, tokenizer.pad_token_id) == FOREIGN


@pytest.mark.parametrize("lm", [None, TEXT, [*TEXT, "zoë ba"]])
def test_letters_that_are_written_as_bytes_are_kept(lm):
    proto = io.BytesIO()
    options = {"vocab_size": 320, "byte_fallback": True, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_writer=proto, **options
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    assert decoded(Lang.build(model, lm), model.encode(FOREIGN), len(model)) == FOREIGN


def test_pyctcdecodes_empty_label_is_the_blank():
    lang = Lang.build(["", " ", *"abĠ"], ["abba b", "a"])
    assert len(lang.tokens) == 5
    assert decoded(lang, [[2, 3, 3, 2, 1, 4]], 0) == ["abba ġ"]


def test_fairseqs_blank_is_taken_though_pad_has_the_name():
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "|", *"AB"]
    assert decoded(Lang.build(tokens, ["ABBA B", "A"]), [[5, 6, 6, 5, 4, 6]], 0) == ["abba b"]
