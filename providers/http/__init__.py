"""The HTTP client that adapters share, and the base of those that call an API."""
