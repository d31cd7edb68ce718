"""The service's processes: starting, supervising, reloading and stopping them."""
