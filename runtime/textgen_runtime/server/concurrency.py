"""Ways to wait for several things, of which none is left running afterwards."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TypeVar

from textgen_runtime.http import budget

T = TypeVar("T")
A = TypeVar("A")

_AT_ONCE = 16  # calls to the engine for one request, which holds only one slot


async def first(*rivals: Coroutine[object, object, T]) -> T:
    """The outcome of whichever ends first. The others are cancelled, and have ended too when this returns."""
    tasks = [asyncio.create_task(rival) for rival in rivals]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()


async def gather(work: Callable[[A], Awaitable[T]], arguments: Sequence[A]) -> list[T]:
    """The result for each argument, as many at a time as memory allows. The first failure ends the others."""
    if len(arguments) == 1:
        return [await work(arguments[0])]
    results: dict[int, T] = {}
    remaining = enumerate(arguments)
    account = budget.current.get()

    async def in_turn() -> None:
        for index, argument in remaining:
            await account.pace(account.copy_size)
            results[index] = await work(argument)

    with account.calls_at_once(min(len(arguments), _AT_ONCE)) as width:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(width):
                    group.create_task(in_turn())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
    return [results[index] for index in range(len(arguments))]
