"""Using the service through Kafka, as the CLI and the HTTP API both do."""
