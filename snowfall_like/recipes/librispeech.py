"""The LibriSpeech recipe's stages."""

import dataclasses
import os
from functools import partial
from pathlib import Path

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import atomic_path
from snowfall_like.recipes.comparison import comparison_stage
from snowfall_like.recipes.download import download
from snowfall_like.recipes.recipe import Recipe, Rescoring
from snowfall_like.recipes.runner import Stage, Step


def librispeech_stages(recipe: Recipe, corpus: Path | None, lm_text: Path | None) -> list[Stage]:
    names, downloads = recipe.config.corpus, recipe.out / "download"
    parts = [*names.train, names.dev, *names.test]
    wanted: dict[str, Path] = {}
    if corpus is None:
        corpus = downloads / "LibriSpeech"
        wanted |= {f"{part}.tar.gz": corpus / part for part in parts}
    else:
        corpus = corpus / "LibriSpeech" if (corpus / "LibriSpeech").is_dir() else corpus
        if missing := [part for part in parts if not (corpus / part).is_dir()]:
            message = f"lacks {', '.join(missing)}; give the folder that holds these parts"
            raise InputError(f"{message}, or choose another --config", corpus)

    lexicon = arpa = None
    rescore_lm = recipe.rescore_lm
    if lm_text is None:
        arpa = downloads / names.arpa
        rescore_lm = rescore_lm and downloads / names.rescore_arpa
        if recipe.config.lang.units in (None, "phones"):
            lexicon = downloads / "librispeech-lexicon.txt"
            if recipe.config.lang.stress is None and not _has_stress(recipe.out / "lang"):
                recipe = recipe.with_lang(stress=False)  # the same phones as from CMUdict
        wanted |= {path.name: path for path in (lexicon, arpa, rescore_lm) if path}
    fetch = Step(
        partial(download, [*wanted], names.mirror, downloads),
        ["download", "--mirror", names.mirror, "--out", downloads, *wanted],
        f"fetching {', '.join(wanted)} from {names.mirror}",
    )

    sources = {"train": corpus / names.train[0], "dev": corpus / names.dev}
    sources |= {part: corpus / part for part in names.test}
    prepare = recipe.prepare(sources)
    if len(names.train) > 1:
        prepare = _prepare_joined(recipe, sources, [corpus / part for part in names.train])
    tests = ["dev", *names.test]
    neural_lm = recipe.neural_lm(lm_text)
    return [
        Stage("download", [fetch] if wanted else [], outputs=[*wanted.values()]),
        prepare,
        recipe.lang(lexicon, lm_text, arpa),
        neural_lm,
        recipe.train("dev"),
        recipe.fine_tune("dev"),
        recipe.pronunciations(),
        recipe.decode("dev", tests, Rescoring(rescore_lm, *neural_lm.outputs)),
        recipe.score(tests),
        comparison_stage(recipe, "dev", tests[:2][-1]),
    ]


def _has_stress(lang: Path) -> bool:
    """A run that has stress marks keeps them, or it would have to train again from the start."""
    return (lang / "tokens.txt").is_file() and b"AH0 " in (lang / "tokens.txt").read_bytes()


def _prepare_joined(recipe: Recipe, sources: dict[str, Path], parts: list[Path]) -> Stage:
    """`prepare` takes one source, so several parts are first linked into one folder."""
    joined = recipe.out / "train-parts"
    stage = recipe.prepare({**sources, "train": joined})
    link = Step(
        partial(_link_parts, joined, parts),
        ["link_parts", joined, *parts],
        f"linking the training parts into {joined}",
        is_light=True,
    )
    return dataclasses.replace(
        stage,
        steps=[link, *stage.steps],
        inputs=[*parts, *(path for path in stage.inputs if path != joined)],
        outputs=[joined, *stage.outputs],
    )


def _link_parts(folder: Path, parts: list[Path]) -> None:
    with atomic_path(folder) as scratch:
        scratch.mkdir()
        for part in parts:
            # Downloaded parts lie beside the folder, and move with it.
            beside = part.is_relative_to(folder.parent)
            (scratch / part.name).symlink_to(os.path.relpath(part, folder) if beside else part)
