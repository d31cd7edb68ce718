"""The other paths, each small and at ten times the size, to show costs that outgrow their work."""

import random
import shutil
import time

from bench import changelogs, workload
from bench.meters import cpu_seconds
from bench.report import print_table
from bench.service import Drain, running_service
from bench.tenants import smtp, tenants

# Runs of the same size differ by about this much.
NOISE = 1.25
STEADY_BACKLOG = 10_000


async def over_smtp(lab, size):
    async with running_service(lab, tenants(lab.ledger, providers=[smtp])) as service:
        return {"emails over SMTP": await service.drain(workload.keys(size))}


async def large_emails(lab, size):
    words = [random.randbytes(4).hex() for _ in range(2000)]
    keys = workload.keys(size)
    requests = [
        request | {"html": " ".join(random.choices(words, k=100_000 // 9))}
        for request in workload.emails(keys)
    ]
    async with running_service(lab) as service:
        return {"emails of 100 KB": await service.drain(keys, requests)}


async def many_tenants(lab, size):
    keys = workload.keys(lab.scaled(STEADY_BACKLOG))
    async with running_service(lab, tenants(lab.ledger, size)) as service:
        return {"sends, by tenants": await service.drain(keys, workload.emails(keys, size))}


async def many_suppressions(lab, size):
    keys = workload.keys(lab.scaled(STEADY_BACKLOG))
    canaries = workload.suppressed_emails()[:size]
    async with running_service(lab) as service:
        meter, started = service.cpu_meter(), time.monotonic()
        await service.suppress(size)
        imported = Drain(size / (time.monotonic() - started), meter.microseconds_each(size))
        await service.let_consent_spread()
        sends = await service.drain(keys, canaries + workload.emails(keys))
    return {"suppressions imported": imported, "sends, by suppressions": sends}


async def retry_storm(lab, size):
    # An open breaker would hold the storm back, and leave nothing to measure.
    settings = {"retry": {"base": "200ms"}, "breaker": {"failures": 10**9}}
    async with running_service(lab, **settings) as service:
        drain = await service.drain(workload.keys(size), refusals=2)
        await service.reach(size, "attempts = 3")
    return {"emails refused twice": drain}


async def recovery(lab, size):
    keys = workload.keys(200, "after")
    async with running_service(lab, workers=1) as service:
        starting = cpu_seconds(service.processes)
        await service.drain(workload.keys(200))
        await service.halt()
        repeats = await changelogs.write_finished(service, size)
        shutil.rmtree(service.state_dir)
        seconds = await service.boot()
        spent = cpu_seconds(service.processes)
        await service.drain(keys, repeats + workload.emails(keys))
    each = (spent["worker"] - starting["worker"]) * 1e6 / size
    return {"notifications recovered": Drain(size / seconds, {"worker": each})}


# Each path, which gives a `Drain` for each of its rows in the table, and its full size.
PATHS = {
    "smtp": (over_smtp, 20_000),
    "large": (large_emails, 2_000),
    "tenants": (many_tenants, 1_000),
    "suppressions": (many_suppressions, 1_000_000),
    "retries": (retry_storm, 20_000),
    "recovery": (recovery, 300_000),
}


async def run(lab, *names):
    if unknown := set(names) - PATHS.keys():
        raise ValueError(f"No such path: {', '.join(unknown)}. There are: {', '.join(PATHS)}.")
    rows = []
    try:
        for measure, full_size in (PATHS[name] for name in names or PATHS):
            size = lab.scaled(full_size // 10, least=10)
            small, large = await measure(lab, size), await measure(lab, 10 * size)
            rows += [_row(name, size, small[name], large[name]) for name in small]
    finally:
        if rows:
            print_table(
                rows,
                f"A cost grew if CPU for each item rose by over {NOISE - 1:.0%}. The rows "
                f"'by' something send {lab.scaled(STEADY_BACKLOG):,} emails at both sizes.",
                "The components are those of the larger size.",
                "The import's CPU leaves out the command's own. Recovery's rate includes starting "
                "up; its CPU is the worker's, less an empty start.",
                "The retry storm runs with the breaker off and a first retry after 200 ms.",
            )


def _row(name, size, small, large):
    before, after = sum(small.cpu.values()), sum(large.cpu.values())
    return {
        "path": name,
        "sizes": f"{size:,} / {10 * size:,}",
        "per second": f"{small.per_second:,.0f} / {large.per_second:,.0f}",
        "CPU µs each": f"{before:,.0f} / {after:,.0f}",
        "grew": "yes" if after > NOISE * before else "no",
        **large.cpu,
    }
