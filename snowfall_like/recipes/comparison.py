"""The experiment that compares objectives: every arm fine-tunes one model on the same batches.

Each arm's decoding weights, the control and the winner are all chosen on the tuning set. The other
set only reports. Where a recipe has one set, they are the two halves of its speakers.
"""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from snowfall_like.base.config import merged
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import write_text
from snowfall_like.recipes import steps
from snowfall_like.recipes.process import die_with_parent
from snowfall_like.recipes.recipe import Recipe
from snowfall_like.recipes.runner import Stage, Step, run_stages
from snowfall_like.recognition.model_files import WEIGHTS
from snowfall_like.scoring.bootstrap import Comparison, compare
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import Pairs, Unit, read_pairs


class Arm(NamedTuple):
    name: str
    seed: int
    tuning_wer: float
    reporting: Path  # the folder of ref.txt and hyp.txt


class Plan(NamedTuple):
    start: Path  # the model that every arm fine-tunes
    tuning: str
    reporting: str


def comparison_stage(recipe: Recipe, tuning: str, reporting: str) -> Stage:
    settings = recipe.config.comparison
    if settings is None:
        return Stage("compare")
    start = recipe.base if recipe.config.fine_tune else recipe.start
    if start is None:
        message = "recipe.comparison repeats recipe.fine_tune, or the training after --init"
        raise InputError(f"{message}; give one of those, or set it to null")
    call = partial(compare_objectives, recipe, Plan(start, tuning, reporting))
    return Stage(
        "compare",
        [recipe.split_speakers(tuning), Step(call, ["comparison"], "comparing objectives")],
        inputs=[start / WEIGHTS],
        by_products=[recipe.out / "speakers", recipe.out / "comparison"],
        prints_results=True,
    )


def compare_objectives(recipe: Recipe, plan: Plan) -> None:
    """Run every arm that has changed, and print and store the table."""
    settings = recipe.config.comparison
    assert settings is not None
    first, *others = settings.seeds
    tried = _run_all(recipe, plan, [(name, first) for name in (*settings.arms, *settings.others)])
    ranked = sorted((a for a in tried if a.name in settings.arms), key=lambda arm: arm.tuning_wer)
    control = next(arm.name for arm in ranked if arm.name in settings.controls)
    winner = next(arm.name for arm in ranked if arm.name not in settings.controls)
    repeats = _run_all(
        recipe, plan, [(name, seed) for seed in others for name in (control, winner)]
    )
    table = as_text([*tried, *repeats], control, winner, recipe.config.unit)
    write_text(recipe.out / "comparison" / "results.md", table + "\n")
    print(table)


def _run_all(recipe: Recipe, plan: Plan, arms: list[tuple[str, int]]) -> list[Arm]:
    assert recipe.config.comparison is not None
    jobs = recipe.config.comparison.jobs
    if jobs > 1:
        os.environ["OMP_NUM_THREADS"] = str(max((os.cpu_count() or 1) // jobs, 1))
    with ProcessPoolExecutor(jobs, get_context("fork"), die_with_parent) as pool:
        return list(pool.map(partial(_run_arm, recipe, plan), arms))


def _run_arm(recipe: Recipe, plan: Plan, arm: tuple[str, int]) -> Arm:
    """Each arm is a small recipe of its own, so it resumes, and runs again only if it changed."""
    (name, seed), settings = arm, recipe.config.comparison
    assert settings is not None
    folder = recipe.out / "comparison" / f"{name}-seed{seed}"
    exp, config = folder / "exp", folder / "train.yaml"
    own = settings.arm_settings(recipe.final_settings)[name]
    text = yaml.safe_dump(merged(own, {"training": {"seed": seed}}))
    train = Stage(
        "train",
        [recipe.train_step(config, plan.tuning, exp, init=plan.start)],
        inputs=[plan.start / WEIGHTS],
        outputs=[exp],
        settings={"config": text},
        files={config: text},
        resumes=True,
    )
    options, alone = recipe.config.decode.options, plan.tuning != plan.reporting

    def decode(half: str, out: Path, more: Mapping[str, Any]) -> Step:
        return steps.decode(
            exp,
            recipe.data(getattr(plan, half)),
            out=out,
            speakers=None if alone else recipe.out / "speakers" / f"{half}.txt",
            tune=recipe.config.decode if half == "tuning" else None,
            settings={**options, **more},
            **recipe.run_options,
        )

    stages, chosen = [train], {}
    if name in settings.controls and settings.prior_scales:
        prior, run = folder / "prior.txt", recipe.run_options
        speakers = None if alone else recipe.out / "speakers" / "tuning.txt"
        count = partial(_write_prior, exp, recipe.data(plan.tuning), speakers, prior, run)
        trials = {
            folder / f"prior-{scale:g}": {"prior": str(prior), "prior_scale": scale}
            for scale in settings.prior_scales
        }
        work = [decode("tuning", out, trial) for out, trial in trials.items()]
        work.insert(0, Step(count, ["prior"], f"averaging the model's output, in {prior}"))
        stages.append(Stage("prior", work, outputs=[prior, *(out / "wer.json" for out in trials)]))
        run_stages(stages, folder)
        chosen = trials[min(trials, key=_wer)]
    halves = "tuning", "reporting"
    decodes = [decode(half, folder / half, chosen) for half in halves]
    results = [folder / half / "wer.json" for half in halves]
    run_stages([*stages, Stage("decode", decodes, outputs=results)], folder)
    return Arm(name, seed, _wer(folder / "tuning"), folder / "reporting")


def _wer(folder: Path) -> float:
    return json.loads((folder / "wer.json").read_text())["wer"]


def _write_prior(
    exp: Path, data: Path, speakers: Path | None, out: Path, run: Mapping[str, Any]
) -> None:
    """The sum of each token's probability over the frames, and one frame more."""
    import numpy as np

    from snowfall_like.data.prepared import PreparedSet
    from snowfall_like.recognition.model_scores import model_scores
    from snowfall_like.recognition.recognizer import Recognizer

    options = {"device": run["device"] or "auto", "cache_encoder": run["cache_encoder"]}
    scorer = Recognizer.load(exp, prior_scale=0, **options).scorer
    chosen = set(speakers.read_text("utf-8").splitlines()) if speakers else None
    scored = model_scores(scorer, PreparedSet(data), chosen)
    counts = sum((np.exp(each.log_probs).sum(0) for each in scored), np.ones(1))
    write_text(out, "".join(f"{count:.6g}\n" for count in counts))


def as_text(arms: Sequence[Arm], control: str, winner: str, unit: Unit = "word") -> str:
    """Each arm against the control of its seed, and the winner over all seeds."""
    pairs = {
        (arm.name, arm.seed): read_pairs(arm.reporting / "ref.txt", arm.reporting / "hyp.txt", unit)
        for arm in arms
    }
    rows = []
    for arm in arms:
        result = compare(pairs[control, arm.seed], pairs[arm.name, arm.seed])
        role = {control: " (control)", winner: " (winner)"}.get(arm.name, "")
        change = ["", "", ""] if arm.name == control else _change(result)
        rows.append(
            [arm.name + role, arm.seed, f"{arm.tuning_wer:.2f}", f"{result.wer_b:.2f}", *change]
        )

    seeds = [arm.seed for arm in arms if arm.name == control]
    pooled: list[Pairs] = [
        {f"{seed} {key}": pair for seed in seeds for key, pair in pairs[name, seed].items()}
        for name in (control, winner)
    ]
    # All seeds' results for an utterance are drawn together, as they are far from independent.
    result = compare(pooled[0], pooled[1], {key: key.partition(" ")[2] for key in pooled[0]})
    rows.append([f"{winner} (winner)", "pooled", "", f"{result.wer_b:.2f}", *_change(result)])
    rate = "CER" if unit == "char" else "WER"
    header = "Arm", "Seed", f"Tuning {rate}", f"Reporting {rate}", "Difference", "95% interval"
    return markdown_table([*header, "Relative"], rows)


def _change(result: Comparison) -> list[str]:
    relative = "" if result.relative is None else f"{result.relative:+.1f}%"
    return [f"{result.difference:+.2f}", "{:+.2f} to {:+.2f}".format(*result.interval), relative]
