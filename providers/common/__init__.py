"""What adapters of every kind share."""
