"""Ways to wait for several things, of which none is left running afterwards."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TypeVar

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
    """The result for each argument, a few at a time. The first failure is raised, and ends the others."""
    if len(arguments) == 1:
        return [await work(arguments[0])]
    turns = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(argument: A) -> T:
        async with turns:
            return await work(argument)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_turn(argument)) for argument in arguments]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
