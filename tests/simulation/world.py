"""One seed's day: producers and operators act, and the worker copes."""

import itertools
import json

from delivery import lists
from delivery.admission import admit
from schemas.commands import Member, Reject
from schemas.config import RequestTopic
from schemas.errors import BadInput
from schemas.vocabulary import Origin
from tests.delivery.story import SECOND
from tests.simulation.clock import Clock
from tests.simulation.company import CATEGORIES, KINDS, ROUTES, edition, words_of
from tests.simulation.judge import Judge
from tests.simulation.observations import Asked
from tests.simulation.operators import Operators
from tests.simulation.worker import Worker

OCCASIONS = 14
_MOST_STEPS = 50_000
_PEOPLE = ["ada@example.com", "bob@example.com", *(f"+1415555012{n}" for n in range(4))]
_TOPIC = RequestTopic()


class World:
    def __init__(self, seed):
        self.clock = Clock(seed)
        self.judge = Judge(self.clock)
        self._worker = Worker(self.clock, self.judge)
        self._operators = Operators(self.clock, self.judge, self._worker)
        self._worker.on_answer = self._operators.answered
        self._offsets = itertools.count()
        self._tenants = self.clock.random.sample(list(ROUTES), 3)

    def run(self):
        clock = self.clock
        for number in range(OCCASIONS):
            clock.at(clock.now + clock.random.randrange(2400) * SECOND, self._begin, number)
        at_rest = clock.run(_MOST_STEPS)
        self.judge.conclude(at_rest, self._worker.rows, self._worker.providers.ledger)
        return self

    def _begin(self, number):
        clock, choose = self.clock, self.clock.random.choice
        fields = {
            "tenant": choose(self._tenants),
            "idempotency_key": f"key-{number}",
            **self._address(),
            "category": choose(list(CATEGORIES)),
        }
        if clock.fault("list", 0.05):
            self._list(fields)
        elif clock.fault("digest", 0.12):
            self._digest(fields)
        elif clock.fault("cascade", 0.35):
            steps = [self._step(fields["tenant"], n) for n in range(choose([1, 2]))]
            self._single(fields | {"fallback": steps})
        else:
            self._single(fields)

    def _address(self):
        to = self.clock.random.choice(_PEOPLE)
        return {"channel": "email" if "@" in to else "sms", "to": to}

    def _step(self, tenant, number):
        clock, step = self.clock, self._address()
        if all(KINDS[name].receipts for name in ROUTES[tenant]) and clock.fault("after", 0.6):
            step["after"] = f"{clock.random.choice([5, 60, 600])}s"
        if clock.fault("step_with_its_own_words", 0.3):
            step["body"] = f"Secret step {number}"
        return step

    def _digest(self, fields):
        clock, choose = self.clock, self.clock.random.choice
        terms = {"key": "news", "window": choose(["2s", "1m", "10m"]), "max": choose([2, 3, 9])}
        if clock.fault("digest_template", 0.4):
            terms["template"] = "broken" if clock.fault("unwritable_digest", 0.2) else "many"
        for number in range(choose([2, 3, 5])):
            item = {"idempotency_key": f"{fields['idempotency_key']}-{number}", "digest": terms}
            clock.within(0.001, 200, self._single, fields | item)

    def _single(self, fields):
        clock, key = self.clock, fields["idempotency_key"]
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
        self._request(fields)
        if clock.fault("duplicate", 0.2):
            clock.within(0.001, 50_000, self._request, fields)
        if clock.fault("other_content", 0.1):
            clock.within(10, 50_000, self._request, fields | {"subject": "Secret too"})
        self._operators.interfere(fields)

    def _request(self, fields):
        now, origin = self.clock.now, Origin("requests", 0, next(self._offsets))
        self._tell_judge(origin, fields)
        command = admit(json.dumps(fields).encode(), origin, now, _TOPIC, edition(now), now)
        if isinstance(command, Reject):
            self.judge.rejected(origin)
            return
        for _ in range(1 + self.clock.fault("read_again", 0.1)):
            self._worker.accept(command)

    def _list(self, fields):
        clock, key = self.clock, fields["idempotency_key"]
        message = {name: fields[name] for name in ("tenant", "channel", "category")}
        message["template"] = "hello"
        people = [to for to in _PEOPLE if ("@" in to) == (fields["channel"] == "email")]
        expansion = lists.Expansion(key, key, message, clock.now)
        # After a crash, the chunk is expanded again.
        passes = 1 + clock.fault("chunk_expanded_again", 0.4)
        for line in range(1, 5):
            to = "nobody" if clock.fault("bad_member", 0.1) else clock.random.choice(people)
            own, origin = {"to": to, "data": {"name": line}}, Origin(f"list:{key}", 0, line)
            self._tell_judge(origin, message | own)
            try:
                for _ in range(passes):
                    command = expansion.member(Member(line, own), edition(clock.now))
                    self._worker.partition.send(command)
            except BadInput:
                self.judge.rejected(origin)
        self._operators.interfere(fields)

    def _tell_judge(self, origin, fields):
        now = self.clock.now
        words = [words_of(fields | step, now) for step in ({}, *fields.get("fallback", ()))]
        self.judge.requested(origin, Asked(fields, now, words))


def simulate(seed):
    try:
        return World(seed).run()
    except Exception as error:
        error.add_note(f"Seed {seed}. Reproduce it with: python -m tests.simulation {seed}")
        raise
