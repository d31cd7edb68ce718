"""The provider adapters, their interface, and the HTTP and email code that they share."""
