"""`snowfall-like bench`."""

import json
from pathlib import Path
from typing import Any

import click

_LOSS_JOBS = ("mmi", "mbr", "recipe", "pieces", "graph")
_JOBS = (*_LOSS_JOBS, "vocabulary", "scaling", "search", "loader", "step")
_COUNT = click.IntRange(min=1)
_SEARCH_BATCHES = 16


@click.command(context_settings={"show_default": True})
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option(
    "--only",
    multiple=True,
    type=click.Choice([*_JOBS, "peers", "parakeet"]),
    help="Run only these jobs.",
)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Of the losses.")
@click.option("--threads", type=_COUNT, help="For every contender.  [default: torch's]")
@click.option("--utterances", type=_COUNT, default=16, help="In a batch.")
@click.option("--rounds", type=_COUNT, default=9, help="The most batches for a job.")
@click.option("--seconds", type=_COUNT, default=10, help="A job starts no round after this long.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    run: Path | None,
    only: tuple[str, ...],
    device: str,
    threads: int | None,
    as_json: bool,
    **sizes: int,
) -> None:
    """Time the fused engine beside k2 and torch's CTC loss, and the searches beside each other.

    RUN is the --out folder of a finished recipe. Without it the losses are timed on generated
    transcripts and scores, and the jobs `recipe`, `search` and `step` are left out. `peers` decodes
    wav2vec 2.0's scores beside other decoders. `parakeet` times that model with and without an LM.
    These two download their models, so they run only by name.
    """
    import torch

    from snowfall_like.base.device import choose_device
    from snowfall_like.diagnostics.bench import recipe_run
    from snowfall_like.diagnostics.bench.loader import loader_rows
    from snowfall_like.diagnostics.bench.loss import LossBench
    from snowfall_like.diagnostics.bench.parakeet import parakeet_rows
    from snowfall_like.diagnostics.bench.peers import peer_rows
    from snowfall_like.diagnostics.bench.step import step_rows
    from snowfall_like.diagnostics.bench.tables import as_text
    from snowfall_like.diagnostics.bench.vocabulary import vocabulary_rows
    from snowfall_like.diagnostics.bench.workload import generated_workload, recipe_workload

    if run is None and (names := {"recipe", "search", "step", "peers", "parakeet"} & {*only}):
        raise click.UsageError(f"jobs such as `{min(names)}` need RUN, a finished recipe's folder")
    jobs, where = only or _JOBS, choose_device(device)
    torch.set_num_threads(threads or torch.get_num_threads())
    torch.manual_seed(0)
    workload = recipe_workload(run) if run else generated_workload()
    bench = LossBench(workload, where, **sizes)
    results: dict[str, Any] = {
        "workload": workload.description,
        "device": torch.cuda.get_device_name(where) if device == "cuda" else device,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "utterances": bench.utterances,
        "losses": [row for job in _LOSS_JOBS if job in jobs for row in getattr(bench, job)()],
    }
    if "vocabulary" in jobs:
        results["vocabulary"] = list(vocabulary_rows(bench.utterances, bench.rounds, where))
    if "scaling" in jobs:
        results["scaling"] = list(bench.scaling())
    if run and "search" in jobs:
        results["search"] = recipe_run.search_rows(run, _SEARCH_BATCHES * bench.utterances)
    if run and "peers" in jobs:
        results["peers"] = peer_rows(run, bench.rounds)
    if run and "parakeet" in jobs:
        results["parakeet"] = parakeet_rows(run)
    if "loader" in jobs:
        results["loader"] = loader_rows(run, sizes["seconds"])
    if run and "step" in jobs:
        results["step"] = step_rows(run, 2 * bench.rounds, device)
    if run and "recipe" in jobs:
        results["loss_share"] = recipe_run.loss_shares(run)
    click.echo(json.dumps(results) if as_json else as_text(results))
