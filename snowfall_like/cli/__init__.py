"""The `snowfall-like` command. A subcommand is the `command` of the module of its name."""

import os
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from snowfall_like import __version__
from snowfall_like.base.console import console

# The summaries stand here so that `--help` imports no subcommand.
COMMANDS = {
    "doctor": "Check Python, torch, k2 and the GPU; --fix installs what is missing.",
    "demo": "Run every stage on generated speech and print the WER.",
    "recipe": "Run every stage on LibriSpeech or on your own recordings.",
    "prepare": "Turn a corpus into cuts and features.",
    "lm": "Train an n-gram language model, or measure its perplexity.",
    "lang": "Build tokens, words and the decoding graph.",
    "train": "Train an acoustic model with MMI and MBR.",
    "pretrain": "Pre-train an encoder on audio without transcripts.",
    "import": "Turn a Hugging Face CTC model into a model folder.",
    "decode": "Decode a prepared set and score it.",
    "score": "Word error rate of hypotheses against references.",
    "compare": "Whether two systems' WERs really differ.",
    "transcribe": "Turn audio into words with times and confidences.",
    "find": "Find keywords in audio, with their times and scores.",
    "align": "Find the times of a known transcript's words and phones.",
    "export": "Write ONNX and OpenFst files for sherpa-onnx.",
    "report": "Write one HTML page about a run.",
    "graph": "Draw the numerator graph of some words.",
    "bench": "Time the engines against each other and their peers.",
    "gpu-check": "Check and time the kernels and training on a GPU.",
}
# These stand, under their own names, in the module of a related command.
_HOSTS = {
    "demo": "recipe",
    "pretrain": "train",
    "compare": "score",
    "report": "score",
    "graph": "export",
    "import": "export",
    "find": "transcribe",
    "gpu-check": "doctor",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _HOSTS:
            host = import_module(f"{__name__}.{_HOSTS[cmd_name]}")
            return getattr(host, cmd_name.replace("-", "_") + "_" * iskeyword(cmd_name))
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with console():
                return super().invoke(ctx)
        except SystemError as error:
            # This is how numba passes on a Ctrl-C that came while a kernel ran.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="snowfall-like")
def main() -> None:
    """Train speech recognisers with lattice-free MMI and minimum Bayes risk, and use them."""
    # torch's idle threads would spin on the cores that the kernels' threads need next. They still
    # wait up to a millisecond, as waking them for each operation is slow on a virtual machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "20000")
