"""An operator's redrive or erasure of one notification."""

from agents.core.dedup import first_time
from agents.core.lifecycle import Lifecycle
from agents.core.outputs import Outputs
from agents.handlers.early_commands import erase_on_arrival
from agents.tables import NOTIFICATIONS
from delivery import decide
from delivery.decision import Context
from delivery.redrive import redrive
from delivery.state import Notification
from schemas.commands import Erase, Redrive
from schemas.log import EraseAnswered, RedriveAnswered
from streams.partition import Partition


class Repairs:
    """Handles `Redrive` and `Erase`, and logs each one's result for whoever asked."""

    def __init__(self, lifecycle: Lifecycle, outputs: Outputs) -> None:
        self._lifecycle, self._outputs = lifecycle, outputs

    def apply(self, partition: Partition, command: Redrive | Erase, context: Context) -> None:
        target = command.notification_id
        if not first_time(partition, f"{target}/{command.command_id}", context):
            return
        state = partition[NOTIFICATIONS].get(target)
        if state and command.tenant not in (None, state.tenant):
            state = None
        event: RedriveAnswered | EraseAnswered
        tenant, now = state.tenant if state else command.tenant, context.now
        command_id, actor = command.command_id, command.actor
        if isinstance(command, Redrive):
            refusal = self._redrive(partition, state, command, context)
            event = RedriveAnswered(
                tenant=tenant, at=now, command_id=command_id, actor=actor, target=target,
                changed=refusal is None, refusal=refusal,
            )  # fmt: skip
        else:
            if state is None:
                erase_on_arrival(partition, command, context)
            erased = bool(self._lifecycle.step(partition, state, context, decide.erase))
            event = EraseAnswered(
                tenant=tenant, at=now, command_id=command_id, actor=actor, target=target,
                changed=erased,
            )  # fmt: skip
        self._outputs.log(partition, event)

    def _redrive(
        self, partition: Partition, state: Notification | None, command: Redrive, context: Context
    ) -> str | None:
        if state is None:
            return "content_gone"
        refusal = self._lifecycle.step(partition, state, context, redrive, command)
        after = partition[NOTIFICATIONS].get(state.id)
        # A step that fails is quarantined, and names no refusal either.
        return refusal or (None if after and after.run > state.run else "internal_error")
