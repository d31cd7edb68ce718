"""Every fault, for each seed in SEEDS. `make chaos` runs it; pytest alone does not collect it.

The scenarios run side by side. Those that stop servers have servers of their own.
"""

import asyncio
import gc
import os
import random
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from notify.stack import Stack
from tests.chaos import crashes, operations, outages
from tests.chaos.judge import judge, table
from tests.chaos.scene import staged

SEEDS = os.environ.get("SEEDS", "").replace(",", " ").split() or [str(random.randrange(10**6))]


async def crash_workers(stack, directory, seed):
    async with staged(stack, directory, seed, 2, **crashes.PROMPT_SETTLING) as scene:
        await scene.suffer(
            *scene.shuffled(
                crashes.kill_inside_a_transaction,
                crashes.kill_and_delete_the_state_folder,
                crashes.freeze_past_the_group_timeout,
            )
        )
        return await judge(scene)


async def operate(stack, directory, seed):
    async with staged(stack, directory, seed, 1) as scene:
        await scene.suffer(
            operations.scale_to_three,
            *scene.shuffled(
                operations.rolling_restart,
                operations.lose_a_commit_response,
                operations.plant_a_handler_bug,
            ),
            operations.scale_to_one,
            operations.delay_a_commit_into_the_next_transaction,
            operations.rewind_offsets_and_state,
            operations.remove_unread_input,
        )
        return await judge(scene, planted={"input_lost": 1})


async def stop_servers(stack, directory, seed):
    async with staged(stack, directory, seed, 2) as scene:
        await scene.suffer(
            *scene.shuffled(
                outages.kill_the_only_broker,
                outages.stop_postgres,
                outages.stop_redis,
                outages.flush_redis,
            )
        )
        return await judge(scene)


async def break_the_cluster(stack, directory, seed):
    async with staged(stack, directory, seed, 2) as scene:
        await outages.check_replication(scene)
        await scene.suffer(
            *scene.shuffled(outages.kill_a_leader, outages.kill_a_transaction_coordinator)
        )
        return await judge(scene)


BROKERS = {"steady": 1, "fragile": 1, "cluster": 3}
SCENARIOS = {
    "crashes": (crash_workers, "steady"),
    "operations": (operate, "steady"),
    "outages": (stop_servers, "fragile"),
    "cluster": (break_the_cluster, "cluster"),
}
CHOSEN = os.environ.get("SCENARIOS", "").replace(",", " ").split() or list(SCENARIOS)


@pytest.fixture(scope="module")
def stacks(servers, tmp_path_factory):
    names = {SCENARIOS[name][1] for name in CHOSEN}
    stacks = {name: Stack(tmp_path_factory.mktemp(name), brokers=BROKERS[name]) for name in names}
    yield stacks
    for stack in stacks.values():
        for server in stack.servers.values():
            server.kill()


@pytest.mark.timeout(600, func_only=True)
@pytest.mark.parametrize("seed", SEEDS)
async def test_the_promises_hold(seed, stacks, tmp_path, capsys):
    with capsys.disabled():
        print(f"\nmake chaos SEEDS={seed}")
    with ThreadPoolExecutor() as pool:
        for stack, endpoints in zip(
            stacks.values(), pool.map(Stack.up, stacks.values()), strict=True
        ):
            stack.endpoints = endpoints

    # The providers live in this process, and a long collection would look like their silence.
    gc.collect()
    gc.freeze()

    async def play(name):
        scenario, stack = SCENARIOS[name]
        try:
            return await scenario(stacks[stack], tmp_path / name, seed)
        except Exception:
            return f"{name}, with its logs in {tmp_path / name}:\n{traceback.format_exc()}"

    results = dict(zip(CHOSEN, await asyncio.gather(*map(play, CHOSEN)), strict=True))

    failures = [results.pop(name) for name in CHOSEN if isinstance(results[name], str)]
    with capsys.disabled():
        print(table(seed, results))
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
