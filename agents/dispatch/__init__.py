"""From the send queues to the providers' calls."""
