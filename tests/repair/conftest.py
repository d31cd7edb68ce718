from types import SimpleNamespace

import pytest

from configuration.file import load_config
from configuration.setup import build_setup
from notify.client.client import Client
from notify.client.operations import Operations
from notify.repair.explain import explain
from notify.repair.projected import projected
from projections.database import Databases
from streams.admin import check_topics


@pytest.fixture
async def operator(deployment):
    """Gives what the tools need, once the deployment exists, without the CLI's start-up time."""
    clients = []

    async def connect():
        setup = build_setup(load_config(deployment.path))
        databases = Databases(setup.config)
        clients.append(await Client(setup).__aenter__())

        async def caught_up():
            for database in databases:
                await projected(setup.config, database)

        async def explained(text, **options):
            await caught_up()
            return await explain(setup.policy, databases, text, **options)

        return SimpleNamespace(
            setup=setup,
            config=setup.config,
            client=clients[-1],
            databases=databases,
            operations=Operations(clients[-1], "test"),
            deployment_id=(await check_topics(setup.config)).id,
            caught_up=caught_up,
            explain=explained,
        )

    yield connect
    for client in clients:
        await client.__aexit__()
