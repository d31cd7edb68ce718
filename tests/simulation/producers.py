"""The requests of a simulated day: single messages, bursts, fallback chains, digests and lists."""

from tests.simulation.company import CATEGORIES, KINDS, PEOPLE, ROUTES


class Producers:
    """Each occasion is one thing that a company wants to say."""

    def __init__(self, world):
        self._world, self._clock = world, world.clock

    def begin(self, number):
        clock, choose = self._clock, self._clock.random.choice
        fields = {
            "tenant": choose(self._world.tenants),
            "idempotency_key": f"key-{number}",
            **self._address(),
            "category": choose(list(CATEGORIES)),
        }
        if clock.fault("list", 0.05):
            self._list(fields)
        elif clock.fault("digest", 0.12):
            self._digest(fields)
        elif clock.fault("burst", 0.08):
            for each in range(4):
                key = f"{fields['idempotency_key']}-{each}"
                self._single(fields | self._address() | {"idempotency_key": key})
        elif clock.fault("fallback_chain", 0.35):
            steps = [self._step(fields["tenant"], n) for n in range(choose([1, 2]))]
            self._single(fields | {"fallback": steps})
        else:
            self._single(fields)

    def _address(self):
        to = self._clock.random.choice(PEOPLE)
        return {"channel": "email" if "@" in to else "sms", "to": to}

    def _step(self, tenant, number):
        clock, step = self._clock, self._address()
        if all(KINDS[name].receipts for name in ROUTES[tenant]) and clock.fault("after", 0.6):
            step["after"] = f"{clock.random.choice([5, 60, 600])}s"
        if clock.fault("step_with_its_own_words", 0.3):
            step["body"] = f"Secret step {number}"
        return step

    def _digest(self, fields):
        clock, choose = self._clock, self._clock.random.choice
        terms = {"key": "news", "window": choose(["2s", "1m", "10m"]), "max": choose([2, 3, 9])}
        if clock.fault("digest_template", 0.4):
            terms["template"] = "broken" if clock.fault("unwritable_digest", 0.2) else "many"
        for number in range(choose([2, 3, 5])):
            item = {"idempotency_key": f"{fields['idempotency_key']}-{number}", "digest": terms}
            clock.within(0.001, 200, self._single, fields | item)

    def _single(self, fields):
        clock, key, request = self._clock, fields["idempotency_key"], self._world.request
        if clock.fault("template", 0.3):
            data = {} if clock.fault("missing_variable", 0.05) else {"name": key}
            locale = clock.random.choice(["en", "fr-CI"])
            fields = fields | {"template": "hello", "data": data, "locale": locale}
        else:
            fields = fields | {"body": f"Secret {key}"}
        if clock.fault("bad_request", 0.02):
            fields["to"] = "nobody"
        if clock.fault("scheduled", 0.15):
            fields["send_at"] = (clock.now + clock.span(1, 900)).isoformat()
        elif clock.fault("short_lived", 0.15):
            fields["expires_at"] = (clock.now + clock.span(1, 900)).isoformat()
        request(fields)
        if clock.fault("duplicate", 0.2):
            clock.within(0.001, 50_000, request, fields)
        if clock.fault("other_content", 0.1):
            clock.within(10, 50_000, request, fields | {"subject": "Secret too"})
        self._world.operators.interfere(fields)

    def _list(self, fields):
        clock = self._clock
        message = {name: fields[name] for name in ("tenant", "channel", "category")}
        people = [to for to in PEOPLE if ("@" in to) == (fields["channel"] == "email")]
        members = [
            {
                "to": "nobody" if clock.fault("bad_member", 0.1) else clock.random.choice(people),
                "data": {"name": line},
            }
            for line in range(1, 5)
        ]
        self._world.submit_list(fields["idempotency_key"], message | {"template": "hello"}, members)
        self._world.operators.interfere(fields)
