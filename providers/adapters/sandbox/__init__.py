"""The sandbox, which sends nothing."""
