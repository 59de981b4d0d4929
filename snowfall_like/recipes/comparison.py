"""The experiment that compares objectives: every arm fine-tunes one model on the same batches.

Each arm's decoding weights, the control and the winner are all chosen on the tuning half of the
speakers. The other half only reports.
"""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import yaml

from snowfall_like.base.config import merged
from snowfall_like.base.console import console
from snowfall_like.base.storage import write_text
from snowfall_like.recipes.comparison_table import Arm, as_text
from snowfall_like.recipes.process import die_with_parent
from snowfall_like.recipes.recipe import Recipe, cli, program
from snowfall_like.recipes.runner import Stage, run_stages


def comparison_stage(recipe: Recipe) -> Stage:
    settings = recipe.config.comparison
    if settings is None:
        return Stage("compare")
    config = recipe.out / "comparison" / "config.yaml"
    return Stage(
        "compare",
        [
            recipe.split_speakers("dev"),
            [*program("comparison"), recipe.out, config, *filter(None, [recipe.device])],
        ],
        inputs=[recipe.base / "model.safetensors"],
        files={config: recipe.as_yaml()},
        prints_results=True,
    )


def compare_objectives(recipe: Recipe) -> str:
    settings = recipe.config.comparison
    assert settings is not None
    first, *others = settings.seeds
    tried = _run_all(recipe, [(name, first) for name in (*settings.arms, *settings.others)])
    ranked = sorted((a for a in tried if a.name in settings.arms), key=lambda arm: arm.tuning_wer)
    control = next(arm.name for arm in ranked if arm.name in settings.controls)
    winner = next(arm.name for arm in ranked if arm.name not in settings.controls)
    repeats = _run_all(recipe, [(name, seed) for seed in others for name in (control, winner)])
    return as_text([*tried, *repeats], control, winner, recipe.config.unit)


def _run_all(recipe: Recipe, arms: list[tuple[str, int]]) -> list[Arm]:
    assert recipe.config.comparison is not None
    jobs = recipe.config.comparison.jobs
    if jobs > 1:
        os.environ["OMP_NUM_THREADS"] = str(max((os.cpu_count() or 1) // jobs, 1))
    with ProcessPoolExecutor(jobs, get_context("fork"), die_with_parent) as pool:
        return list(pool.map(partial(_run_arm, recipe), arms))


def _run_arm(recipe: Recipe, arm: tuple[str, int]) -> Arm:
    """Each arm is a small recipe of its own, so it resumes, and runs again only if it changed."""
    (name, seed), settings = arm, recipe.config.comparison
    assert settings is not None
    folder = recipe.out / "comparison" / f"{name}-seed{seed}"
    exp, config, dev = folder / "exp", folder / "train.yaml", recipe.data("dev")
    own = settings.arm_settings(recipe.final_settings)[name]
    text = yaml.safe_dump(merged(own, {"training": {"seed": seed}}))
    train = Stage(
        "train",
        [recipe.train_command(config, "dev", exp, init=recipe.base)],
        inputs=[recipe.base / "model.safetensors"],
        outputs=[exp],
        settings={"config": text},
        files={config: text},
        resumes=True,
    )
    halves = {"tuning": ["--save-best", *recipe.grid_options()], "reporting": []}
    decodes = [
        cli(
            *("decode", exp, dev, "--out", folder / half),
            *("--speakers", recipe.out / "speakers" / f"{half}.txt"),
            *options,
            *recipe.search_options(),
        )
        for half, options in halves.items()
    ]
    results = [folder / half / "wer.json" for half in halves]
    run_stages([train, Stage("decode", decodes, outputs=results)], folder)
    return Arm(name, seed, json.loads(results[0].read_text())["wer"], folder / "reporting")


def main(out: str, config: str, device: str | None = None) -> None:
    table = compare_objectives(Recipe.read(Path(out), Path(config), (), True, device))
    write_text(Path(config).with_name("results.md"), table + "\n")
    print(table)


if __name__ == "__main__":
    with console():
        main(*sys.argv[1:])
