"""The service on a local stack: `notify dev` and `notify demo`."""
