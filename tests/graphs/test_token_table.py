"""Token tables as other toolkits write them."""

import numpy as np
import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.lang.token_table import token_table


@pytest.fixture
def table(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "tokens").write_bytes(text.encode(encoding))
        return token_table(tmp_path / "tokens", **options)

    return read


def spelt(lexicon, word):
    return " ".join(lexicon.tokens[token] for token in lexicon.pronunciations(word)[0].tokens)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a 0\n<blk> 1\nb 2\n",
        "b\t2\r\n\r\na  0\r\n<blank> 1",
        "a 0\n<blk> 1\nb 2\n#0 3\n#1 4\n",
        "a\n<blank>\nb\n",
        "a\t0\n<blk>\t0\nb\t-3.25\n",
        '{"b": 2, "[PAD]": 1,\n "a": 0}',
        '["a", "<pad>", "b"]',
    ],
    ids=["ids", "unsorted", "icefall", "espnet", "sentencepiece", "vocab.json", "list"],
)
def test_every_form_gives_the_same_table(table, text, encoding):
    found = table(text, encoding)
    assert (found.tokens, found.columns) == (["<blk>", "a", "b"], [1, 0, 2])


@pytest.mark.parametrize("text", ["<blk> 0\n  1\na 2\n", "<blk>\n \na\n", '["<blk>", " ", "a"]'])
def test_a_space_is_a_token_and_separates_words(table, text):
    found = table(text)
    assert (found.tokens, found.separator) == (["<blk>", "<space>", "a"], 1)
    assert spelt(found.spell(["AA"]), "AA") == "a a <space>"


def test_a_blank_wins_over_padding(table):
    assert table("<pad>\n<blk>\na\n").columns == [1, 0, 2]


def test_words_take_the_fewest_pieces_even_where_greed_would_not(table, caplog):
    found = table("\n".join(["<blk>", "▁", "▁a", "▁ab", "bcd", "a", "b", "c", "d"]))
    lexicon = found.spell(["ABCD", "cab", "xyz"])
    assert found.separator == 0
    assert (spelt(lexicon, "ABCD"), spelt(lexicon, "cab")) == ("▁a bcd", "▁ c a b")
    assert "xyz" not in lexicon and "xyz" in caplog.text


def test_phones_cannot_spell_and_ask_for_a_lexicon(table):
    with pytest.raises(InputError, match="--lexicon"):
        table("<blk>\nAY\nIY\n").spell(["SEE", "THE"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has 0 tokens"),
        ("<blk> 0\na 2\n", "tokens:2: 'a' has the id 2 where 1 is due"),
        ("<blk> 0\na 1\nb 1\n", "tokens:3: 'b' has the id 1 where 2 is due"),
        ("<blk> 0\na one\n", "tokens:2: expected `TOKEN ID`"),
        ("<blk>\na\na\n", "'a' twice"),
        ('{"<blk>": 0, "a": ', "not valid JSON"),
        ('{"<pad>": "0", "a": 1}', "must map tokens to ids"),
        ('{"eng": {"<pad>": 0, "a": 1}, "fra": {"<pad>": 0, "b": 1}}', "lang --language"),
    ],
)
def test_a_bad_table_is_explained(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text)


@pytest.mark.parametrize(
    ("tokens", "blank", "columns"),
    [
        (["a", "b"], None, [2, 0, 1]),
        ({"b": 2, "a": 1}, None, [0, 1, 2]),
        (["-", "a", "b"], 0, [0, 1, 2]),
        (["a", "b", "_"], -1, [2, 0, 1]),
        (["a", "b"], 2, [2, 0, 1]),
    ],
)
def test_a_blank_that_is_not_listed_or_has_another_name(tokens, blank, columns):
    found = token_table(tokens, blank)
    assert (found.tokens, found.columns) == (["<blk>", "a", "b"], columns)


def test_one_language_of_many(table):
    text = '{"eng": {"<pad>": 0, "a": 1}, "fra": {"é": 0, "<pad>": 1}}'
    french = token_table(["é", "<pad>"])
    assert table(text, language="fra") == table(text, like=french.tokens) == french
    assert table('{"fra": {"é": 0, "<pad>": 1}}') == french
    with pytest.raises(InputError, match="did you mean 'fra'"):
        table(text, language="fr")


def test_columns_past_the_list_count_as_blank_and_too_few_are_refused():
    found = token_table(["a", "<pad>", "b"])
    probs = np.array([[[0.1, 0.05, 0.2, 0.25, 0.4]]])
    assert np.exp(found.arranged(np.log(probs))) == pytest.approx(np.array([[[0.7, 0.1, 0.2]]]))
    with pytest.raises(InputError, match=r"2 columns.* 3.*--tokens"):
        found.arranged(probs[..., :2])


def test_an_unlisted_blank_in_the_first_column_is_noticed():
    found, frames = token_table(["a", "b"]), np.array([0, 0, 1, 0, 2, 0, 0, 1] * 4)
    assert (found.arranged(np.eye(4)[frames][:, [1, 2, 0]]).argmax(1) == frames).all()
    with pytest.raises(InputError, match="at the head of the list"):
        found.arranged(np.eye(3)[frames.clip(0, 1)])
