"""What Postmark's errors mean for a message."""

from schemas.outcomes import Fault

FAULTS = {
    "10": Fault.PROVIDER,  # The token.
    "100": Fault.PROVIDER,  # Maintenance.
    "405": Fault.PROVIDER,  # No credit.
    "412": Fault.PROVIDER,  # The account awaits approval.
    "406": Fault.DECLINED,  # Inactive. It does not say whether for a bounce or for a complaint.
}
UNVERIFIED_SENDER = ("400", "401")
NO_SUCH_MESSAGE = 701
