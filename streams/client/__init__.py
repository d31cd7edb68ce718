"""Kafka clients: connecting, reading, publishing and transactions."""
