"""Creating topics, and checking that a configuration fits the deployment that it finds."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaConnectionError, TopicAlreadyExistsError, for_code

from delivery.identity import Hasher
from schemas.config import Config
from schemas.errors import NotifyError
from schemas.vocabulary import Record
from streams.client.connection import client_options, diagnose, explained
from streams.client.publisher import Publisher
from streams.client.reader import Reader
from streams.client.topic_ids import TopicIdentity, identify_topics
from streams.topics import Topics

STORED_FORMAT = 2
_SET_ON_THE_TOPIC = 1  # Kafka's code for a setting that is not inherited from the broker.


class Deployment(Record):
    """What must not change once anything is stored. Only `format` does, in a migration."""

    id: str
    format: int
    partitions: int
    hash_key_fingerprint: str


class TopicChange(Record):
    topic: str
    create: bool
    settings: dict[str, str]


async def migrate_topics(config: Config, *, apply: bool) -> list[TopicChange]:
    topics = Topics(config)
    async with admin_client(config) as admin:
        existing = await _partition_counts(admin, topics)
        deployment = await _read_deployment(config) if topics.deployment in existing else None
        _check_fit(config, deployment, existing)
        held = await topic_settings(admin, list(existing))
        changes = []
        for topic, wanted in topics.settings().items():
            differing = {k: v for k, v in wanted.items() if held.get(topic, {}).get(k) != v}
            if differing:
                changes.append(TopicChange(topic, topic not in existing, differing))
        outdated = deployment and deployment.format < STORED_FORMAT
        if apply:
            if outdated:
                await _require_no_workers(admin, topics)
            await _create(admin, config, [change for change in changes if change.create])
            await _alter(admin, held, [change for change in changes if not change.create])
            if deployment is None or outdated:
                await _record_deployment(config, deployment.id if deployment else uuid.uuid4().hex)
    return changes


async def check_topics(config: Config) -> Deployment:
    topics = Topics(config)
    async with admin_client(config) as admin:
        existing = await _partition_counts(admin, topics)
        missing = [topic for topic in topics.settings() if topic not in existing]
        deployment = None if topics.deployment in missing else await _read_deployment(config)
    _check_fit(config, deployment, existing)
    if deployment and deployment.format < STORED_FORMAT:
        raise NotifyError(
            "This deployment was written by an earlier Notify.",
            "Stop that version's processes, and run `notify migrate`.",
        )
    if missing or deployment is None:
        raise NotifyError(
            f"Kafka is not set up: it lacks {', '.join(missing[:3]) or 'the deployment record'}.",
            "Run `notify migrate` with this configuration.",
        )
    return deployment


@asynccontextmanager
async def admin_client(config: Config) -> AsyncIterator[Any]:
    with explained(config.kafka):
        admin = AIOKafkaAdminClient(**client_options(config.kafka), request_timeout_ms=20_000)
        try:
            await admin.start()
            yield admin
        except KafkaConnectionError:
            await diagnose(config.kafka)
            raise
        finally:
            await admin.close()


async def topic_identities(config: Config, names: Iterable[str]) -> dict[str, TopicIdentity]:
    async with admin_client(config) as admin:
        return await identify_topics(admin._client, names)


async def topic_settings(admin: Any, names: list[str]) -> dict[str, dict[str, str]]:
    if not names:
        return {}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    return {
        topic: {entry[0]: entry[1] for entry in entries if entry[3] == _SET_ON_THE_TOPIC}
        for response in await admin.describe_configs(resources)
        for _, _, _, topic, entries in response.resources
    }


def _check_fit(config: Config, deployment: Deployment | None, existing: dict[str, int]) -> None:
    partitions = config.kafka.partitions
    if deployment and deployment.format > STORED_FORMAT:
        raise NotifyError("This deployment was written by a newer Notify.", "Upgrade Notify.")
    if deployment and deployment.partitions != partitions:
        raise NotifyError(
            f"kafka.partitions: is {partitions}, but this deployment has {deployment.partitions}.",
            "Set it back. Idempotency keys are placed by that number, so it cannot change.",
        )
    if deployment and deployment.hash_key_fingerprint != _fingerprint(config):
        raise NotifyError(
            "hash_key: is not the key that this deployment was created with.",
            "Set it back. Under another key, no suppression or duplicate would be recognised.",
        )
    topics = Topics(config)
    for topic, count in existing.items():
        if count != partitions and topic not in (topics.deployment, *topics.request_topics):
            raise NotifyError(
                f"kafka.partitions: is {partitions}, but the topic {topic} has {count}.",
                "Every topic but a request topic needs that count. Before the first migration, set "
                "kafka.partitions to match; after it, drain the topic and create it again.",
            )


def _fingerprint(config: Config) -> str:
    return Hasher(config.hash_key.get_secret_value()).fingerprint


async def _partition_counts(admin: Any, topics: Topics) -> dict[str, int]:
    # Asking for every topic cannot create one, whatever the broker's auto-creation setting.
    wanted = topics.settings()
    described = await admin.describe_topics()
    return {t["topic"]: len(t["partitions"]) for t in described if t["topic"] in wanted}


async def _create(admin: Any, config: Config, changes: list[TopicChange]) -> None:
    if not changes:
        return
    topics = Topics(config)
    brokers = len((await admin.describe_cluster())["brokers"])
    replicas = config.kafka.replication or min(3, brokers)
    durable = {"min.insync.replicas": str(replicas // 2 + 1)}
    new = [
        NewTopic(
            change.topic,
            1 if change.topic == topics.deployment else config.kafka.partitions,
            replicas,
            topic_configs=change.settings | durable,
        )
        for change in changes
    ]
    for topic, code, message in (await admin.create_topics(new)).topic_errors:
        if code not in (0, TopicAlreadyExistsError.errno):
            raise _refusal(f"create {topic}", code, message)
    async with asyncio.timeout(30):
        while len(await _partition_counts(admin, topics)) < len(topics.settings()):
            await asyncio.sleep(0.05)


async def _alter(admin: Any, held: dict[str, dict[str, str]], changes: list[TopicChange]) -> None:
    # The call replaces all of a topic's settings, so the operator's own are sent along.
    resources = [
        ConfigResource(ConfigResourceType.TOPIC, c.topic, held[c.topic] | c.settings)
        for c in changes
    ]
    for response in await admin.alter_configs(resources) if resources else ():
        for code, message, _, topic in response.resources:
            if code:
                raise _refusal(f"configure {topic}", code, message)


def _refusal(action: str, code: int, message: str | None) -> NotifyError:
    return NotifyError(
        f"Kafka refused to {action}: {message or for_code(code).__name__}",
        "Check kafka.replication, and that this principal may create and configure topics.",
    )


async def _require_no_workers(admin: Any, topics: Topics) -> None:
    for response in await admin.describe_consumer_groups([topics.group]):
        if any(members for _, _, _, _, _, members, *_ in response.groups):
            raise NotifyError(
                "Workers of the earlier version are still running.",
                "Stop every `notify run`, and migrate again. Requests wait in Kafka meanwhile.",
            )


async def _read_deployment(config: Config) -> Deployment | None:
    """Should two first migrations race, the first record's id stands."""
    topic, first, found = Topics(config).deployment, None, None
    async with Reader(config.kafka, {(topic, 0): None}) as reader:
        async for records in reader.until(await reader.ends()):
            for record in records:
                # The topic's other records have a slash in their keys.
                if record.key and b"/" not in record.key and first in (None, record.key):
                    first, found = record.key, record.value
    return msgspec.json.decode(found, type=Deployment) if found else None


async def _record_deployment(config: Config, name: str) -> None:
    deployment = Deployment(name, STORED_FORMAT, config.kafka.partitions, _fingerprint(config))
    async with asyncio.timeout(30), Publisher(config.kafka) as publisher:
        value = msgspec.json.encode(deployment)
        await publisher.publish(Topics(config).deployment, 0, deployment.id, value)
