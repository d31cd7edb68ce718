"""A provider's news of a message, on that message's partition."""

from msgspec.structs import replace

from agents.core.environment import Environment
from agents.core.lifecycle import Lifecycle, content_of
from agents.tables import NOTIFICATIONS
from delivery import decide
from delivery.decision import Context
from delivery.redaction import redact_receipt
from schemas.commands import ApplyReceipt
from schemas.log import ReceiptUnmatched
from schemas.vocabulary import Evidence
from streams.partition import Partition


class Receipts:
    def __init__(self, environment: Environment, lifecycle: Lifecycle) -> None:
        self._environment, self._lifecycle = environment, lifecycle

    def apply(self, partition: Partition, command: ApplyReceipt, context: Context) -> None:
        state = partition[NOTIFICATIONS].get(command.notification_id or "")
        if state is None or (call := decide.receipt_call(state, command)) is None:
            self.log_unmatched(partition, command, context)
            return
        if command.evidence is Evidence.RECEIPT:
            self._environment.unanswered_since.pop((command.tenant, command.provider), None)
        if command.receipt.message:
            # Once the content has gone, there is no telling which of the words quote it.
            content = content_of(partition, state, call.step)
            receipt = command.receipt if content else replace(command.receipt, message=None)
            command = replace(command, receipt=redact_receipt(receipt, content))
        self._lifecycle.step(partition, state, context, decide.apply_receipt, command)

    def log_unmatched(self, partition: Partition, command: ApplyReceipt, context: Context) -> None:
        event = ReceiptUnmatched(
            tenant=command.tenant,
            at=context.now,
            provider=command.provider,
            provider_message_id=command.receipt.provider_message_id,
            status=command.receipt.status,
            provider_status=command.receipt.provider_status,
        )
        self._environment.log(partition, event)
