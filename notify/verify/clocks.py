"""What is allowed for, where times from two machines are compared. All are in seconds."""

CLOCK_ALLOWANCE = 3.0
# An event is dated when it is decided. Its transaction commits within this long, or never.
COMMIT_ALLOWANCE = 20.0
