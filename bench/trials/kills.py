"""What `kill -9` leaves in doubt in a flood, at a provider that cannot settle it."""

import shutil

from bench import workload
from bench.ledger import LONGEST_WAIT, require
from bench.report import print_table
from bench.service import running_service
from bench.tenants import sendgrid, tenants
from tests.harness import eventually

BACKLOG = 24_000
KILLS = 3
# The provider's delay in ms, its settings, and whether the state folder outlives the kill.
CASES = [
    (100, {}, True),
    (100, {}, False),
    (100, {"concurrency": 200}, True),
    (0, {}, True),
]


async def run(lab):
    rows = [await _kill_in_a_flood(lab, *case) for case in CASES]
    print_table(rows, f"One worker and one tenant. Each row adds up {KILLS} kills.")


async def _kill_in_a_flood(lab, delay_ms, settings, folder_kept):
    keys, configured = workload.keys(lab.scaled(BACKLOG, least=4000)), tenants(lab.ledger, 1)
    for tenant in configured.values():
        # A call is given up on at its timeout, which a trial need not wait out.
        tenant["providers"] = {"mail": sendgrid(lab.ledger) | settings | {"timeout": "3s"}}
    async with running_service(lab, configured, kafka={"session_timeout": "2s"}) as service:
        await lab.ledger.reset(delay_ms)
        await service.submit(workload.emails(keys, tenants=1))
        for kill in range(1, KILLS + 1):
            await lab.ledger.reach(len(keys) * kill // (KILLS + 1))
            service.services[-1].kill()
            if not folder_kept:
                shutil.rmtree(service.state_dir)
            await service.boot()

        async def finished():
            return await service.count("finished_at IS NOT NULL") == len(keys)

        await eventually(finished, LONGEST_WAIT, every=0.5)
        unknown = "SELECT idempotency_key FROM delivery WHERE status = 'unknown_timeout'"
        doubted = {key for (key,) in await service.fetch(unknown)}
        require("delivered", await service.count(), len(keys) - len(doubted))
        sent = await lab.ledger.audit(set(keys) - doubted, perhaps=doubted)
    return {
        "provider ms": delay_ms,
        "concurrency": settings.get("concurrency", "default"),
        "state folder": "kept" if folder_kept else "lost",
        "requests": len(keys),
        "in doubt": len(doubted),
        "of those, never sent": len(keys) - len(sent),
    }
