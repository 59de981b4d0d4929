"""Runs kernels that release the GIL on as many threads as torch uses."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]`. Threads take items in order: put long ones first."""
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


def map_products(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map_threads` for work with numpy's matrix products, which then take one thread each."""
    with _libraries().limit(limits=1, user_api="blas"):
        return map_threads(function, items)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One pool for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="snowfall-like")
