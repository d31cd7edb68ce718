from notify.repair.outlook import outlook
from schemas.vocabulary import Channel
from tests.delivery.story import NOON, PLAIN, Story, policy_with

FRENCH = {"when": {"country": "FR"}, "use": "a"}


def test_a_pause_is_found_after_the_routes_have_changed():
    def routed(*rules):
        routes = {channel.value: ["a"] for channel in Channel}
        routes["sms"] = list(rules)
        return policy_with({"a": PLAIN, "b": PLAIN}, {"routes": routes})

    story = Story(routed({"use": "b"}), to="+14155550123", channel="sms")
    pause = {"tenant": "acme", "channel": None, "provider": "b", "reason": None, "paused_at": NOON}

    lines = outlook(story.state, [pause], routed(FRENCH, {"use": "b"}), NOON)

    assert any(line.startswith("Provider b is held") for line in lines)
