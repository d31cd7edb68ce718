"""The parts of aiokafka that it does not document. No client here connects."""

import asyncio
import inspect
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    ConcurrentTransactions,
    NodeNotReadyError,
    OffsetOutOfRangeError,
    RequestTimedOutError,
)
from aiokafka.producer import sender
from aiokafka.producer.transaction_manager import TransactionResult
from aiokafka.protocol import admin
from aiokafka.protocol.fetch import FetchResponse_v0
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.memory_records import MemoryRecords

from schemas.config import Kafka
from streams.client import connection
from streams.client.topic_ids import identify_topics
from streams.client.transactions import Transactor, _batches, new_producer
from streams.faust_hooks.consumer import BatchConsumer

PLACE = TopicPartition("topic", 0)


async def nothing(*arguments):
    pass


async def for_ever(*arguments):
    await asyncio.Event().wait()


async def unreachable(*arguments):
    raise NodeNotReadyError


@pytest.fixture
async def producer():
    producer = new_producer(Kafka(), transactional_id="writer")
    yield producer
    await connection.abandon(producer)


@pytest.fixture
async def consumer():
    consumer = AIOKafkaConsumer(
        group_id="group", enable_auto_commit=False, auto_offset_reset="none"
    )
    consumer._client.bootstrap = nothing
    consumer._client.coordinator_lookup = unreachable
    consumer._client.force_metadata_update = lambda: asyncio.ensure_future(nothing())
    await consumer.start()
    yield consumer
    await connection.dismiss(consumer)


async def test_batches_filled_through_the_inner_builder_hold_and_count_every_record(producer):
    pairs = [(b"%d" % number, bytes(400_000)) for number in range(3)] + [(b"deleted", None)]

    batches = list(_batches(producer, pairs))

    read = [list(MemoryRecords(bytes(batch._build())).next_batch()) for batch in batches]
    assert [batch.record_count() for batch in batches] == [2, 2]
    assert [[record.offset for record in records] for records in read] == [[0, 1], [0, 1]]
    assert [(record.key, record.value) for records in read for record in records] == pairs


async def test_a_transaction_that_overlaps_the_last_is_retried_after_our_backoff(producer):
    handler = sender.AddPartitionsToTxnHandler(producer._sender, [PLACE])
    response = SimpleNamespace(errors=[("topic", [(0, ConcurrentTransactions.errno)])])

    assert handler.handle_response(response) == 0.003


@pytest.mark.parametrize(
    ("handler", "subject", "lost"),
    [
        (sender.EndTxnHandler, TransactionResult.COMMIT, True),
        (sender.AddPartitionsToTxnHandler, [PLACE], False),
    ],
)
async def test_we_see_an_unanswered_commit_that_aiokafka_would_repeat(handler, subject, lost):
    async def time_out(node, request, **options):
        raise RequestTimedOutError

    transactor = Transactor(Kafka(), "writer")
    producer = transactor._producer
    producer.start, transactor._send = nothing, time_out
    await transactor.start()

    done = await handler(producer._sender, subject).do(0)
    await transactor.close()

    assert (done, transactor.lost_a_request) == (False, lost)


async def test_abandoning_a_producer_ends_its_sender(producer):
    producer._sender._maybe_wait_for_pid = nothing
    await producer._sender.start()
    task = producer._sender.sender_task
    producer.stop = nothing

    await connection.abandon(producer)

    assert task.done()


async def test_dismissing_a_consumer_that_hangs_cancels_its_fetches(consumer):
    fetching = asyncio.Future()

    async def send(*arguments):
        fetching.set_result(asyncio.current_task())
        await for_ever()

    requests = [[(0, None)]]
    fetcher = consumer._fetcher
    fetcher._proc_fetch_request = send
    fetcher._get_actions_per_node = lambda _: (requests and requests.pop(), {}, False, False, [])
    consumer.assign([PLACE])
    fetch = await asyncio.wait_for(fetching, 10)
    consumer.stop = nothing

    await connection.dismiss(consumer)

    assert fetch.cancelling()
    del consumer.stop


async def test_rejoining_makes_the_coordinator_ask_for_a_rebalance(consumer):
    coordinator, assigned = consumer._coordinator, SimpleNamespace(assignment={PLACE})
    coordinator._rejoin_needed_fut = asyncio.Future()  # As after a join.
    assert not coordinator.need_rejoin(assigned)

    BatchConsumer.rejoin(SimpleNamespace(_client=consumer))

    assert coordinator.need_rejoin(assigned)


async def test_an_offset_out_of_range_is_reported_by_partition(consumer):
    async def send(*arguments, **options):
        return FetchResponse_v0([("topic", [(0, OffsetOutOfRangeError.errno, 0, b"")])])

    consumer.assign([PLACE])
    consumer.seek(PLACE, 5)
    consumer._client.send = send
    request = SimpleNamespace(topics=[("topic", [(0, 5, 1024)])])
    assignment = consumer._subscription.subscription.assignment
    await consumer._fetcher._proc_fetch_request(assignment, 0, request)

    with pytest.raises(OffsetOutOfRangeError) as raised:
        await consumer.getmany()

    assert raised.value.args[0] == {PLACE: 5}


def test_one_connection_can_be_opened_with_a_clients_options():
    login = {"mechanism": "PLAIN", "username": "notify", "password": "secret"}
    options = connection.client_options(Kafka(bootstrap="127.0.0.1:9093", tls={}, sasl=login))

    ((host, port, _),) = collect_hosts(options.pop("bootstrap_servers"))

    call = inspect.signature(create_conn).bind(host, port, request_timeout_ms=1, **options)
    assert (call.arguments["host"], call.arguments["port"]) == ("127.0.0.1", 9093)


def newest_response(request):
    return request._CLASSES[-1].RESPONSE_TYPE.SCHEMA


def items(schema, name):
    return schema.fields[schema.names.index(name)].array_of


def test_the_admin_clients_raw_responses_have_the_fields_that_we_read():
    resource = ("error_code", "error_message", "resource_type", "resource_name")
    described = items(newest_response(admin.DescribeConfigsRequest), "resources")
    entry = items(described, "config_entries").names
    created = items(newest_response(admin.CreateTopicsRequest), "topic_errors")
    metadata = newest_response(MetadataRequest)

    assert described.names == (*resource, "config_entries")
    assert (entry[0], entry[1], entry[3]) == ("config_names", "config_value", "config_source")
    assert items(newest_response(admin.AlterConfigsRequest), "resources").names == resource
    assert created.names == ("topic", "error_code", "error_message")
    assert {"topic", "partitions"} <= set(items(metadata, "topics").names)
    assert "brokers" in metadata.names


@pytest.mark.parametrize(("newest", "topic_id"), [(12, "ff" * 8 + "00" * 7 + "07"), (8, "")])
async def test_our_own_metadata_request_is_negotiated_like_the_librarys(newest, topic_id):
    async def send(node, request):
        asked = request.prepare({3: (0, newest)})
        assert asked.encode() and asked.build_request_header(1, "client").encode()
        if asked.API_VERSION == 10:
            topics = [(0, "topic", (-1, 7), False, [(0, 0, 1, 0, [1], [1], [], {})], 0, {})]
            response = asked.RESPONSE_TYPE(0, [], "cluster", 1, topics, 0, {})
        else:
            topics = [(0, "topic", False, [(0, 0, 1, [1], [1])]), (3, "absent", False, [])]
            response = asked.RESPONSE_TYPE(0, [], "cluster", 1, topics)
        return asked.RESPONSE_TYPE.decode(response.encode())

    client = AIOKafkaConsumer()._client
    client.send, client.ready = send, lambda node: asyncio.sleep(0, True)
    client.cluster.brokers = lambda: [SimpleNamespace(nodeId=1)]

    assert await identify_topics(client, ["topic", "absent"]) == {"topic": (topic_id, 1)}
    assert inspect.ismethod(client.force_metadata_update)
