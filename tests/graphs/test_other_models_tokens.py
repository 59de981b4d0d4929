"""From another toolkit's token list and scores to that model's own words."""

import json
from pathlib import Path

import numpy as np
import pytest

import snowfall_like

LETTERS = [*"acehst"]
MMS = ["<pad>", "<s>", "</s>", "<unk>", "|", *LETTERS]
CHINESE = ["<pad>", "<unk>", "|", *"今天气很好"]
PIECES = ["<blk>", "▁", "▁今", *"今天气很好"]


def numbered(tokens):
    return {token: column for column, token in enumerate(tokens)}


# The list as saved, the model's true columns with "" for its blank, what it puts out, and options.
ENGLISH = {
    "nemo letters": ([" ", *LETTERS], [" ", *LETTERS, ""], "the cat", []),
    "nemo pieces": (["<unk>", "▁the", "▁", *LETTERS], None, ["▁the", *"▁cat"], []),
    "an unused pad": (["<pad>", " ", *LETTERS], None, "the cat", []),
    "mms": (
        {"fra": numbered([*MMS[:5], *"éstac"]), "eng": numbered(MMS)},
        ["", *MMS[1:]],
        "the|cat|",
        ["--language", "eng"],
    ),
    "more columns": (numbered(MMS[:1] + MMS[3:]), ["", *MMS[3:], "<s>", "</s>"], "the|cat", []),
}
UNSPACED = {
    "no separator": (numbered(CHINESE), ["", *CHINESE[1:]], "今天天气很好", []),
    "between words": (numbered(CHINESE), ["", *CHINESE[1:]], "今天|天气|很|好", []),
    "between characters": (numbered(CHINESE), ["", *CHINESE[1:]], "今|天|天|气|很|好|", []),
    "pieces": (PIECES, ["", *PIECES[1:]], ["▁今", *"天天气很好"], []),
}


@pytest.mark.parametrize("name", [*ENGLISH, *UNSPACED])
def test_the_models_own_words(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved, columns, output, options = (ENGLISH | UNSPACED)[name]
    columns = columns or [*saved, ""]
    said, other = ("THE CAT", "SHE SAT") if name in ENGLISH else ("今天 天气 很 好", "很 好")
    Path("tokens.json").write_text(json.dumps(saved))
    Path("text").write_text(f"{said}\n{other}\n{other}\n", "utf-8")
    frames = [columns.index(token) for spoken in output for token in (spoken, "")]
    logits = 20 * np.eye(len(columns), dtype=np.float32)[frames]
    Path("scores").mkdir()
    np.save("scores/u.npy", logits)

    cli("lang", "--lm-text", "text", "--tokens", "tokens.json", "--out", "lang", *options)
    scores = "--log-probs", "scores", "--tokens", "tokens.json"
    cli("decode", "--lang", "lang", *scores, "--out", "out")
    assert Path("out/hyp.txt").read_text("utf-8") == f"u {said}\n"
    lang = snowfall_like.Lang.load("lang")
    # Further columns are taken only with the model's list, as they might show another model.
    decoder = snowfall_like.Decoder(lang, tokens=saved if len(columns) > len(lang.tokens) else None)
    (found,) = decoder.decode(logits[None], [len(logits)])
    assert [word.word for word in found.words] == said.split()
