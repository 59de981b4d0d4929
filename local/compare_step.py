"""Time a whole training step in this checkout and in another one, such as the last release.

    python local/compare_step.py egs/librispeech/out/mini OTHER_CHECKOUT [SECTION.KEY=VALUE]...

Both fine-tune the recipe's MMI model with its own settings, on the same batches. They take turns of
a few steps, so that a busy machine slows them alike. The first turn compiles, and is left out.
Both must be able to read the recipe's folder, so make it with the older one.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

TURN_STEPS = 4
# It uses only the command line and the log, which every version has.
TRAINER = """
import logging, sys, time, torch
from snowfall_like.cli import main

class Turns(logging.Handler):
    cpu = wall = 0.0

    def emit(self, record):
        if " train: " in record.getMessage():
            print(time.process_time() - self.cpu, time.perf_counter() - self.wall, flush=True)
            if not sys.stdin.readline():
                raise SystemExit
            self.cpu, self.wall = time.process_time(), time.perf_counter()

if sys.argv.pop(1) == "float32":  # as on a CPU without bfloat16, in Muon too
    torch.backends.mkldnn.is_available = lambda: False
logging.getLogger("snowfall_like").addHandler(Turns())
main()
"""


def start(checkout: Path, precision: str, arguments: list[object]) -> "subprocess.Popen[str]":
    paths = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-c", TRAINER, precision, "train", *map(str, arguments)],
        cwd=checkout,
        env={**os.environ, "PYTHONPATH": paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def turn(trainer: "subprocess.Popen[str]", first: bool = False) -> list[float]:
    """The CPU and wall time of a step, in milliseconds."""
    assert trainer.stdin and trainer.stdout
    if not first:
        print(file=trainer.stdin, flush=True)
    if not (times := trainer.stdout.readline().split()):
        raise click.ClickException("training failed; its message is above")
    return [1000 * float(seconds) / TURN_STEPS for seconds in times]


@click.command(help=__doc__)
@click.argument("run", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("other", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("overrides", nargs=-1)
@click.option("--turns", default=10, show_default=True)
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32"]),
    multiple=True,
    default=["auto", "float32"],
)
def main(
    run: Path, other: Path, overrides: tuple[str, ...], turns: int, precision: list[str]
) -> None:
    arguments = ["--config", run / "base.yaml", "--init", run / "base", "--lang", run / "lang"]
    arguments += ["--train", run / "data/train", "--valid", run / "data/dev"]
    arguments += ["objective.ctc_warmup=0", "optimizer.lr=0.001", "training.device=cpu"]
    arguments += [
        f"training.log_steps={TURN_STEPS}",
        "training.minutes=null",
        "training.steps=1000",
    ]
    for name in precision:
        with tempfile.TemporaryDirectory() as scratch:
            folders = Path(scratch, "other"), Path(scratch, "this")
            trainers = []
            for checkout, folder in zip(
                (other, Path(__file__).resolve().parents[1]), folders, strict=True
            ):
                trainers.append(start(checkout, name, [*arguments, "--out", folder, *overrides]))
                turn(trainers[-1], first=True)
            rounds = [[turn(trainer) for trainer in trainers] for _ in range(turns)]
            for trainer in trainers:
                trainer.communicate()
            last = [json.loads((f / "metrics.jsonl").read_text().splitlines()[-1]) for f in folders]
        for clock, label in enumerate(("CPU", "wall")):
            theirs, ours = (statistics.median(times[n][clock] for times in rounds) for n in (0, 1))
            ratio = statistics.median(old[clock] / new[clock] for old, new in rounds)
            click.echo(
                f"{name}, {label} ms a step: other {theirs:.0f}, this {ours:.0f}, ratio {ratio:.2f}"
            )
        click.echo(f"{name}, last MMI: other {last[0]['mmi']:.4f}, this {last[1]['mmi']:.4f}")


if __name__ == "__main__":
    main()
