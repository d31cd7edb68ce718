"""Running a worker or the projector in this process, until told to stop."""

import asyncio
import fcntl
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from configuration.setup import Setup
from notify.monitoring.status import Check, StatusReporter
from notify.runtime.memory import tune_garbage_collector
from notify.runtime.reloader import Reloader, update_pools
from projections.database import Databases
from rate_limits.limiter import open_limiter
from schemas.errors import NotifyError
from streams.admin import Deployment

T = TypeVar("T")


def stop_on_signals() -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    # Until there is a configuration to reload, this must not end the process.
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    return stop


async def run_role(
    role: str,
    reloader: Reloader,
    deployment: Deployment,
    stop: asyncio.Event,
    report: StatusReporter,
) -> None:
    run = _run_worker if role == "worker" else _run_projector
    await run(reloader, deployment, stop, report)


async def _run_worker(
    reloader: Reloader, deployment: Deployment, stop: asyncio.Event, report: StatusReporter
) -> None:
    # Faust is slow to import, and only workers need it.
    from agents.registry.client import event_encoder
    from agents.startup import open_worker

    config = reloader.setup.config
    async with AsyncExitStack() as stack:
        directory = stack.enter_context(_state_slot(config.state_dir / deployment.id))
        limiter = await open_limiter(config, deployment.id)
        for close in (limiter.store.close, lambda: reloader.setup.close()):
            stack.push_async_callback(close)
        stack.callback(asyncio.create_task(reloader.run()).cancel)

        waiting = Check("waiting for the schema registry", vital=True)
        report.checks["role"] = lambda: {"tables": waiting}
        encode = await until_stopped(event_encoder(config), stop)
        if encode is None:
            return

        databases = Databases(reloader.setup.config, pooled=True)
        stack.push_async_callback(databases.close)
        worker = await stack.enter_async_context(
            open_worker(reloader.setup, directory, limiter, databases, encode, reloader.behind)
        )

        def checks() -> dict[str, Check]:
            joining = None if worker.ready else "joining the group, or recovering tables"
            held = ", ".join(sorted(worker.unconfigured_tenants()))
            breakers = worker.failing_providers()
            return {
                "tables": Check(joining, vital=True),
                "tenants": Check(f"holding unconfigured messages of {held}" if held else None),
                **{f"breaker:{name}": Check(error) for name, error in breakers.items()},
            }

        async def take(setup: Setup) -> None:
            worker.reload(setup)
            await update_pools(databases, setup.config)

        report.checks["role"] = checks
        report.observers.append(worker.observe)
        reloader.listeners.append(take)
        tune_garbage_collector()
        await until_stopped(worker.run(), stop, worker.drain)


async def _run_projector(
    reloader: Reloader, deployment: Deployment, stop: asyncio.Event, report: StatusReporter
) -> None:
    from notify.runtime.projectors import Projectors

    projectors = Projectors(reloader, deployment.id)
    report.checks["role"] = projectors.checks
    report.observers.append(projectors.observe)
    reloader.listeners.append(projectors.reload)
    tune_garbage_collector()
    await until_stopped(projectors.run(), stop)


async def until_stopped(
    job: Coroutine[Any, Any, T],
    stop: asyncio.Event,
    drain: Callable[[], Coroutine[Any, Any, None]] | None = None,
) -> T | None:
    """The job's result, unless it was stopped first."""

    async def wind_down() -> None:
        await stop.wait()
        if drain:
            await drain()

    running, stopping = asyncio.create_task(job), asyncio.create_task(wind_down())
    try:
        await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        running.cancel()
        stopping.cancel()
        # Python 3.11's `wait_for` can swallow a cancellation, so a job must shield its clean-up.
        while (await asyncio.wait([running, stopping], timeout=1))[1]:
            running.cancel()
    return None if running.cancelled() else running.result()


@contextmanager
def _state_slot(root: Path) -> Iterator[Path]:
    """The first folder that no other worker on this machine holds."""
    for number in count():
        directory = root / f"worker-{number}"
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(exist_ok=True)
            lock = (directory / "lock").open("w")
        except OSError as error:
            raise NotifyError(
                f"state_dir: cannot write to {root.parent}: {error.strerror}.",
                "Name a folder that this user may write to.",
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield directory
            return
