"""Kafka's id for each topic. A topic that is mirrored, or deleted and made again, has another."""

import random
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol import api, metadata
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

# aiokafka stops at version 5 of the Metadata request, and ids came with version 10 (Kafka 2.8).
_Request: Any = api.Request
_RequestStruct: Any = api.RequestStruct
_Response: Any = api.Response
_TEXT, _NUMBERS = CompactString("utf-8"), CompactArray(Int32)
_UUID = Schema(("high", Int64), ("low", Int64))
_TAGS = ("tags", TaggedFields)
_NO_ID = (0, 0)


class TopicIdentity(NamedTuple):
    id: str  # Empty from a broker that gives topics no ids.
    partitions: int


class _ResponseV10(_Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    _BROKER = ("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS
    _PARTITION = (
        *(("error", Int16), ("number", Int32), ("leader", Int32), ("leader_epoch", Int32)),
        *(("replicas", _NUMBERS), ("in_sync", _NUMBERS), ("offline", _NUMBERS), _TAGS),
    )
    _TOPIC = (
        *(("error", Int16), ("topic", _TEXT), ("id", _UUID), ("internal", Boolean)),
        *(("partitions", CompactArray(*_PARTITION)), ("operations", Int32), _TAGS),
    )
    SCHEMA = Schema(
        *(("throttle_ms", Int32), ("brokers", CompactArray(*_BROKER)), ("cluster", _TEXT)),
        *(("controller", Int32), ("topics", CompactArray(*_TOPIC)), ("operations", Int32), _TAGS),
    )


class _RequestV10(_RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _ResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _UUID), ("topic", _TEXT), _TAGS)),
        *(("create", Boolean), ("cluster_operations", Boolean), ("topic_operations", Boolean)),
        _TAGS,
    )


class _Describe(_Request[metadata.MetadataRequest_v4 | _RequestV10]):  # type: ignore[misc]
    """A Metadata request, in the newest of these two versions that the broker knows."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is _RequestV10:
            return version([(_NO_ID, topic, {}) for topic in self._topics], False, False, False, {})
        return version(self._topics, False)


async def identify_topics(client: Any, topics: Iterable[str]) -> dict[str, TopicIdentity]:
    """Those that exist. `client` is the `_client` of an aiokafka consumer or admin client."""
    response = await client.send(await _reachable_broker(client), _Describe(list(topics)))
    return {
        topic["topic"]: TopicIdentity(_text_of(topic.get("id")), len(topic["partitions"]))
        for topic in response.to_object()["topics"]
        if topic["partitions"]
    }


async def _reachable_broker(client: Any) -> int:
    """The metadata goes on listing a dead broker for a while."""
    nodes: list[int] = [broker.nodeId for broker in client.cluster.brokers()]
    for node in random.sample(nodes, len(nodes)):
        if await client.ready(node):
            return node
    raise KafkaConnectionError("no broker can be reached")


def _text_of(uuid: dict[str, int] | None) -> str:
    halves = uuid.values() if uuid and any(uuid.values()) else ()
    return "".join(half.to_bytes(8, signed=True).hex() for half in halves)
