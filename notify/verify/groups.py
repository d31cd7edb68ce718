"""Lists and digests: the checks that span notifications, and so partitions."""

import sqlite3
from collections.abc import Iterable, Iterator
from datetime import datetime

from delivery.digests import UNWRITTEN
from delivery.lists import ORIGIN_PREFIX
from notify.verify.report import Discrepancy, Kind, Report
from schemas.auxiliary import StoredList
from schemas.events import Accepted, DigestJoined, DigestLeft, Finished

SCHEMA = """
CREATE TABLE expanded (list PRIMARY KEY, members, at) WITHOUT ROWID;
CREATE TABLE joined (item, generation, digest, at,
                     PRIMARY KEY (item, generation, digest)) WITHOUT ROWID;
CREATE TABLE departed (item, generation, digest,
                       PRIMARY KEY (item, generation, digest)) WITHOUT ROWID;
CREATE TABLE named (item, digest, generation, at, judged,
                    PRIMARY KEY (item, digest, generation)) WITHOUT ROWID;
CREATE TABLE answered (item, generation, PRIMARY KEY (item, generation)) WITHOUT ROWID;
"""
_SHORT_LISTS = f"""
SELECT list, members, at, (SELECT count(DISTINCT position) FROM account
                           WHERE topic = '{ORIGIN_PREFIX}' || list) AS accounted
FROM expanded WHERE accounted < members"""
# An item leaves a digest that it did not fit in, or that will not be sent.
_STAYED = """NOT EXISTS (SELECT 1 FROM departed
                         WHERE (item, generation, digest) = (j.item, j.generation, j.digest))"""
# Each gives an item, a digest, and a time that the missing record cannot be earlier than.
_MISMATCHES = {
    "it has the answer of digest {}, which does not name it": f"""
        SELECT item, digest, at FROM joined j JOIN answered USING (item, generation)
        WHERE {_STAYED}
        AND NOT EXISTS (SELECT 1 FROM named WHERE (item, digest) = (j.item, j.digest))""",
    "digest {} names it, and it never joined that": """
        SELECT item, digest, at FROM named n WHERE judged
        AND NOT EXISTS (SELECT 1 FROM joined WHERE (item, digest) = (n.item, n.digest))""",
    "digest {} was accepted more than once with it": """
        SELECT item, digest, NULL FROM named GROUP BY item, digest HAVING count(*) > 1""",
    "it joined more than one digest: {}": f"""
        SELECT item, group_concat(digest, ', '), NULL FROM joined j WHERE {_STAYED}
        GROUP BY item, generation HAVING count(*) > 1""",
}


class Groups:
    """Checks that lists' members and digests' items are all accounted for.

    Only what the first reading of a partition finds is judged. Every partition is then read to its
    end again, so the events that led to those have been seen too.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def note_list(self, sealed: StoredList) -> None:
        if sealed.until:
            row = (sealed.seal.list_id, sealed.seal.members, sealed.seal.at.timestamp())
            self._database.execute("INSERT OR REPLACE INTO expanded VALUES (?, ?, ?)", row)

    def note_events(self, events: Iterable[object], *, judged: bool) -> None:
        execute = self._database.execute
        for event in events:
            if type(event) is Accepted:
                for item in event.items:
                    # Its items joined after the newest of them was requested.
                    at = event.request.requested_at.timestamp()
                    name = (item, event.notification_id, event.generation, at, judged)
                    execute("INSERT OR IGNORE INTO named VALUES (?, ?, ?, ?, ?)", name)
            elif type(event) is DigestJoined:
                join = (event.notification_id, event.generation, event.digest_id)
                execute(
                    "INSERT OR IGNORE INTO joined VALUES (?, ?, ?, ?)",
                    (*join, event.at.timestamp()),
                )
            elif type(event) is DigestLeft:
                leave = (event.notification_id, event.generation, event.digest_id)
                execute("INSERT OR IGNORE INTO departed VALUES (?, ?, ?)", leave)
            elif judged and type(event) is Finished and event.digest_seq > UNWRITTEN:
                answer = (event.notification_id, event.generation)
                execute("INSERT OR IGNORE INTO answered VALUES (?, ?)", answer)

    @property
    def consistent(self) -> bool:
        return next(self._findings(), None) is None

    def conclude(self, report: Report, horizon: datetime | None) -> None:
        """Retention may have removed what happened before `horizon`."""
        for found, since in self._findings():
            if horizon and since is not None and since <= horizon.timestamp():
                lists = found.kind is Kind.MEMBER_UNACCOUNTED
                report.uncheckable["lists" if lists else "digest_items"] += 1
            else:
                report.add(found)

    def _findings(self) -> Iterator[tuple[Discrepancy, float | None]]:
        for list_id, members, at, accounted in self._database.execute(_SHORT_LISTS):
            detail = f"{members - accounted} of its {members} members are not accepted or refused"
            yield Discrepancy(Kind.MEMBER_UNACCOUNTED, ORIGIN_PREFIX + list_id, detail), at
        for message, query in _MISMATCHES.items():
            for item, digest, at in self._database.execute(query):
                yield Discrepancy(Kind.DIGEST_DIFFERS, item, message.format(digest)), at
