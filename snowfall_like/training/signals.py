"""Putting off SIGTERM and Ctrl-C until the step is over and a checkpoint is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects the numbers of the signals that arrive.

    A second signal does not force the exit: under torchrun one Ctrl-C can reach a rank twice.
    """
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main_thread else ())
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
