"""The web console: its files, and the data that the rest of the API does not already give."""
