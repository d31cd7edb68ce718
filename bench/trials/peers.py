"""Draining a backlog: ours beside Celery, Taskiq and a hand-written asyncio loop."""

import asyncio
import sys
from collections import defaultdict
from statistics import median

from bench import workload
from bench.ledger import require
from bench.peers.runner import peers, prepared
from bench.report import cpu_columns, print_table
from bench.service import running_service

BACKLOG = 200_000
PROVIDER_DELAYS_MS = (0, 100)
OURS = "notify"


async def run(lab):
    count, contenders = lab.scaled(BACKLOG), peers()
    drains = {delay: defaultdict(list) for delay in PROVIDER_DELAYS_MS}

    def record(name, delay, drain):
        drains[delay][name].append(drain)
        print(f"{name} at {delay} ms: {drain.per_second:,.0f}/s", file=sys.stderr)

    # A broker that has just started spends a fifth of the machine on compiling itself.
    for delay in PROVIDER_DELAYS_MS:
        await _drain_ours(lab, count // 2, delay)
    # Interleaved, so that the machine's noise falls on all alike.
    for _ in range(lab.rounds):
        for delay in PROVIDER_DELAYS_MS:
            record(OURS, delay, await _drain_ours(lab, count, delay))
            for peer in contenders:
                async with prepared(lab, peer, delay) as peer_run:
                    record(peer.name, delay, await peer_run.drain())
    print_table(
        [row for delay, by_name in drains.items() for row in _rows(delay, by_name)],
        f"Medians of {lab.rounds}. CPU leaves out the mock provider and the producer.",
        f"Ours: {count:,} requests, --workers {lab.workers}, timed from the first provider call "
        "until the last row is queryable. Two untimed drains warm the broker first.",
        "Peers: two processes, timed from 10% to 90% of their answers, which favours them.",
    )


async def _drain_ours(lab, count, delay_ms):
    keys = workload.keys(count)
    requests = workload.with_canaries(workload.emails(keys))
    async with running_service(lab) as service:
        await service.suppress()
        await asyncio.sleep(2 if lab.workers > 1 else 0)  # Until they bind every worker.
        drain = await service.drain(keys, requests, delay_ms=delay_ms)
        await service.reach(workload.CANARIES, "status = 'suppressed'")
        await service.reach(workload.CANARIES, "duplicates = 1")
        logged = service.services[-1].text.count('"notify.send"')
        require("a notify.send line for each call", logged >= count, True)
    return drain


def _rows(delay, by_name):
    rates = {name: [drain.per_second for drain in drains] for name, drains in by_name.items()}
    fastest_peer = max(median(own) for name, own in rates.items() if name != OURS)
    for name, drains in by_name.items():
        yield {
            "provider ms": delay,
            "contender": name,
            "per second": median(rates[name]),
            "range": f"{min(rates[name]):,.0f}-{max(rates[name]):,.0f}",
            "x fastest peer": median(rates[name]) / fastest_peer,
            **cpu_columns({part: median(d.cpu[part] for d in drains) for part in drains[0].cpu}),
        }
