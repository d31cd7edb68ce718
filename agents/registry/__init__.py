"""The schema registry: its client, and the writers' schemas that we have fetched."""
