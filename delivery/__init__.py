"""The delivery rules. They do no I/O, and the time and randomness are passed in."""
