from dataclasses import replace as changed
from random import Random

import pytest
from msgspec.structs import replace

from delivery import digests
from delivery.identity import notification_id
from delivery.templates import Templates
from schemas.commands import ClaimItem, JoinDigest, Part, ReportDigest
from schemas.vocabulary import Status
from tests.delivery.story import Story, admitted, policy_with
from tests.harness import request


def test_a_repeated_join_at_the_same_instant_opens_a_digest_with_another_name():
    story = Story(digest="news")
    join = JoinDigest(story.state.id, "acme", story.state.request.digest)
    context = replace(story.context, random=Random(0).random)

    assert digests.join(None, join, context).name != digests.join(None, join, context).name


def test_an_item_ends_with_its_digests_latest_status_in_whatever_order_reports_come():
    story = Story(digest="news")
    item, digest_id = story.state.id, notification_id("acme", "digest:1")
    story.apply(digests.claim, ClaimItem(item, story.state.request.digest.key, "digest:1"))

    first, second, last = (
        ReportDigest(item, digest_id, seq, status, None)
        for seq, status in (
            (4, Status.DELIVERED),
            (6, Status.UNKNOWN_TIMEOUT),
            (8, Status.DELIVERED),
        )
    )
    for report in (first, last, second, last):
        story.apply(digests.take_report, report)

    assert (story.answers, story.corrections) == (["delivered"], ["delivered"])


@pytest.mark.parametrize(
    ("change", "together"),
    [
        ({"subject": "Other", "digest": {"key": "news", "max": 5}}, True),
        ({"from": "billing@example.com"}, False),
        ({"reply_to": "billing@example.com"}, False),
        ({"digest": {"key": "news", "template": "many"}}, False),
    ],
)
def test_items_share_a_digest_only_if_they_fit_one_message(change, together):
    policy = changed(policy_with(), templates={"acme": Templates({"many/email.txt": "Many"})})
    first, second = (
        admitted(request("k", digest="news") | fields, policy).request.digest.key
        for fields in ({}, change)
    )

    assert (first == second) is together


def test_a_ttl_that_its_items_never_had_does_not_expire_a_digest():
    item = admitted(request("k", digest="news", category="news"), policy_with())
    later = Story(policy_with(tenant={"categories": {"news": {"ttl": "1s"}}}))
    parts = {item.notification_id: Part(item.request, item.content)}

    [digest] = digests.assemble("digest:1", parts, later.context)

    assert digest.request.expires_at is None
