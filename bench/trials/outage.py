"""Redis stops for a minute and comes back empty, under a rate limit and a daily cap."""

import asyncio
import time
from datetime import UTC, datetime

import redis

from bench import workload
from bench.ledger import require
from bench.report import busiest_second, print_table
from bench.service import running_service
from bench.tenants import tenants
from tests.harness import eventually

RATE = 200
CAP = 1500
OUTAGE_SECONDS = 60


async def run(lab):
    cap, outage = lab.scaled(CAP, least=600), lab.scaled(OUTAGE_SECONDS, least=3)
    keys = workload.keys(cap + cap // 3)
    server = lab.stack.servers["redis"]

    def capped_at(daily_cap):
        noon = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"  # So that no midnight resets the cap.
        return tenants(lab.ledger, 1, rate=f"{RATE}/s", daily_cap=daily_cap, timezone=noon)

    async with running_service(lab, capped_at(cap), workers=2) as service:
        await service.submit(workload.emails(keys, tenants=1))
        await lab.ledger.reach(cap // 3)
        server.stop()
        stopped = time.monotonic()
        try:
            await asyncio.sleep(outage)
        finally:
            returning = time.monotonic()
            server.start()
        with redis.from_url(lab.endpoints.redis) as cache:
            cache.flushall()
        # Only the head of each send queue records a new reason for waiting, so few rows show it.
        await eventually(lambda: service.count("waiting_for = 'daily_cap'"), 90, every=0.2)
        await asyncio.sleep(2)  # Time enough to go over the cap, if it were going to.
        times = (await lab.ledger.audit([], perhaps=keys)).values()
        require("the cap held", len(times) <= cap, True)

        # That the rest arrive once the cap is raised shows that none was lost.
        await service.halt()
        service.configure(tenants=capped_at(10 * cap))
        await service.boot()
        await service.reach(len(keys))
        in_the_end = await lab.ledger.audit(keys)
    row = {
        "outage s": outage,
        "requests": len(keys),
        "cap": cap,
        "sent under it": len(times),
        "sent during outage": sum(stopped < at < returning for at in times),
        "resumed after s": min(at for at in times if at > returning) - returning,
        "worst second": busiest_second(times),
        "sent once cap raised": len(in_the_end),
    }
    print_table([row], f"Two workers, at {RATE}/s. Redis was flushed as soon as it was back.")
