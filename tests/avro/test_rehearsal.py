from aiokafka.admin import NewPartitions

from configuration.file import load_config
from streams.admin import admin_client
from tests.avro.writing import CURRENT, serialized
from tests.harness import request


async def test_a_rehearsal_reads_the_registrys_schemas_and_every_partition(deployment, registry):
    await deployment.create(schema_registry={"url": registry.url})
    async with admin_client(load_config(deployment.path)) as admin:
        await admin.create_partitions({deployment.topic("notify.requests"): NewPartitions(6)})
    await deployment.start()
    [text] = await serialized(registry, CURRENT, request("text", "+447400123456"))
    await deployment.produce(text, partition=5)
    await deployment.answers(1)
    changed = deployment.directory / "changed.yaml"
    narrower = "  acme:\n    allowed_countries: [US]\n"
    changed.write_text(deployment.path.read_text().replace("  acme:\n", narrower))

    report = await deployment.cli_json("rehearse", changed)

    assert [group["kind"] for group in report["groups"]] == ["gate"]
