"""What FCM's errors mean for a message."""

from datetime import timedelta

from schemas.outcomes import Fault

QUOTA_WINDOW = timedelta(minutes=1)
# INVALID_ARGUMENT is not here: it means a bad token or a bad payload.
FAULTS = {
    "UNREGISTERED": Fault.RECIPIENT,
    "SENDER_ID_MISMATCH": Fault.REFUSED,  # Another project's token.
    "THIRD_PARTY_AUTH_ERROR": Fault.REFUSED,  # Apple's or a browser's key: other devices work.
}
