"""`notify verify`: checking the inputs, answers, tables and Postgres against the log."""
