import json
import re
import shutil
import string

import pytest

from snowfall_like.recognition.model_folder import Experiment, StoredModel
from tests.pretrained.tiny import VOCABULARY, ctc_model, whisper
from tests.recipes.conftest import SCORED, python  # noqa: F401
from tests.training.toy import metrics

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")

CUSTOM = "snowfall_like recipe custom"
SMALL = [
    *("training.steps=2", "data.batch_seconds=8"),
    "recipe.decode={lm_scales: [1], word_penalties: [0], options: {search_beam: 6}}",
]


@pytest.fixture
def custom(python, speech, tmp_path):  # noqa: F811
    def run(*more, status=SCORED):
        sets = "--train", speech / "corpus/train", "--valid", speech / "corpus/valid"
        return python(CUSTOM, *sets, "--out", tmp_path / "out", *SMALL, *more, status=status)

    return run


def rows(table):
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]


def test_a_ctc_model_is_imported_scored_and_fine_tuned(custom, hub_model, speech, tmp_path):
    arguments = "--pretrained", hub_model[0], "--test", speech / "corpus/test"
    out, printed = tmp_path / "out", custom(*arguments).out
    results = [
        json.loads((out / folder / "wer.json").read_text())
        for folder in ("before/as-given", "before/decode", "decode")
    ]
    assert [result["method"] for result in results] == ["lexicon-free", "best-path", "best-path"]
    assert [row[1] for row in rows(printed)[:3]] == [f"{r['wer']:.2f}" for r in results]
    assert printed.splitlines()[5].startswith("%WER")
    before, after = (StoredModel.read(out / name) for name in ("pretrained", "exp"))
    assert after.description.tokens == before.description.tokens and after.bigram is not None
    assert re.findall(r"\((\w+)\): (?:finished in|stopped)", custom(*arguments).err) == ["score"]

    fewer = "recipe.comparison.seeds=[1]", "recipe.comparison.prior_scales=[0, 0.5]"
    table = custom(*arguments, "--stage", 6, *fewer).out
    *arms, pooled = rows(table)
    wers = {row[0].split()[0]: float(row[2]) for row in arms}
    assert list(wers) == ["ctc", "ctc-fast", "mmi", "mmi-mbr", "mmi-mbr-fast", "mmi-mbr-seen"]
    control, winner = (min(names, key=wers.get) for names in (list(wers)[:2], list(wers)[2:]))
    tried = (out / "comparison/ctc-seed1").glob("prior-*/wer.json")
    low, _ = sorted(json.loads(path.read_text())["wer"] for path in tried)
    assert wers["ctc"] == pytest.approx(low, abs=0.01)
    marked = {row[0] for row in arms} - set(wers)
    assert marked == {f"{control} (control)", f"{winner} (winner)"}
    assert pooled[:2] == [f"{winner} (winner)", "pooled"]
    for arm, terms in {"mmi": {"mmi"}, "ctc": set(), "mmi-mbr": {"mmi", "mbr"}}.items():
        logged = metrics(out / f"comparison/{arm}-seed1/exp", "train")[-1]
        assert {"ctc", "mmi", "mbr"} & set(logged) == {"ctc", *terms}
    reported = (out / "comparison/mmi-seed1/reporting/ref.txt").read_text()
    assert reported == (out / "decode/ref.txt").read_text()


@pytest.mark.parametrize("kind", ["whisper", "ctc with a lexicon"])
def test_another_encoder_or_other_tokens_get_a_new_head(custom, hub_model, speech, tmp_path, kind):
    if kind == "whisper":
        whisper(tmp_path / "hub")
        printed, token = custom("--pretrained", tmp_path / "hub").out, "▁"
    else:
        lexicon = "--lexicon", speech / "corpus/lexicon.txt"
        printed, token = custom("--pretrained", hub_model[0], *lexicon).out, "DH"
    assert printed.startswith("%WER ")
    loaded = Experiment.load(tmp_path / "out/exp")
    assert token in loaded.lang.tokens and loaded.model_config.name == "tdnn"
    assert loaded.model.frozen == loaded.model.encoder.depth


def test_a_trained_model_learns_a_new_vocabulary_and_is_left_alone(python, demo_run, tmp_path):  # noqa: F811
    corpus = shutil.copytree(demo_run / "corpus/valid", tmp_path / "corpus")
    for path in corpus.rglob("*.txt"):
        path.write_text(path.read_text().replace("THE ", "THUH "))
    exp = demo_run / "exp"
    stored = {path: path.read_bytes() for path in exp.glob("*.*")}
    sets = "--train", corpus, "--valid", corpus, "--init", exp, "--out", tmp_path / "out"
    printed = python(
        CUSTOM, *sets, *SMALL, "recipe.prepare.speed_perturb=false", "recipe.decode.options={}"
    ).out
    as_given, with_lm, after = (float(row[1]) for row in rows(printed)[:3])
    assert as_given > 4 and with_lm < as_given / 2 and after < as_given / 2
    assert "THUH" in (tmp_path / "out/decode/hyp.txt").read_text()
    assert stored == {path: path.read_bytes() for path in exp.glob("*.*")}


def test_a_cased_model_learns_the_transcripts_as_they_are_written(custom, speech, tmp_path):
    hub, corpus = tmp_path / "hub", shutil.copytree(speech / "corpus/train", tmp_path / "corpus")
    ctc_model(hub, vocab_size=len(VOCABULARY) + 27)
    tokens = [*VOCABULARY, ",", *string.ascii_uppercase]
    (hub / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    for path in corpus.glob("*/*.txt"):
        path.write_text(f"Well, {path.read_text().lower().strip()}!")
    custom("--pretrained", hub, "--train", corpus, "--stop-stage", 2, status=0)
    lines = (tmp_path / "out/lang/lexicon.txt").read_text().splitlines()
    assert "Well, 1.0 W e l l , |" in lines
    assert any(re.fullmatch(r"[a-z]+! 1\.0( [a-z])+ \|", line) for line in lines)


def test_a_wrong_start_is_refused_before_any_stage(custom, hub_model, imported, tmp_path):
    cases = {
        "do not go together": ("--init", imported, "--pretrained", hub_model[0]),
        "give it as --init": ("--pretrained", imported),
        "has no model.json": ("--init", hub_model[0]),
        "no such folder": ("--pretrained", tmp_path / "nothing"),
        "model.encoder.frozen": ("--pretrained", hub_model[0], "model.encoder.freeze=1"),
    }
    for message, arguments in cases.items():
        assert message in custom(*arguments, status=2).err
    assert not (tmp_path / "out").exists()
