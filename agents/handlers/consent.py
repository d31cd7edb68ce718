"""A suppression, preference, pause or cancel rule, on the partition that holds its row."""

from agents.core.dedup import first_time
from agents.core.outputs import Outputs
from agents.tables import CONSENT
from delivery import consent
from delivery.decision import Context
from schemas.commands import ConsentCommand
from streams.partition import Partition


def change_consent(
    partition: Partition, command: ConsentCommand, context: Context, outputs: Outputs
) -> None:
    key = consent.key_of(command)
    if first_time(partition, consent.name_of(command), context):
        row, event = consent.change(partition[CONSENT].get(key), command, context.now)
        partition[CONSENT].put(key, row)
        outputs.log(partition, event)
