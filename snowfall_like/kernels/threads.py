"""Runs kernels that release the GIL on as many threads as torch uses."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]`. A free thread takes the next item, so put long ones first."""
    tasks = list(enumerate(items))
    results: list[Any] = [None] * len(tasks)
    queue = iter(tasks)

    def work() -> None:
        for index, item in queue:
            results[index] = function(item)

    helpers = [
        _pool(os.getpid()).submit(work) for _ in range(min(torch.get_num_threads(), len(tasks)) - 1)
    ]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One pool for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="snowfall-like")
