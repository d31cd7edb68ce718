"""The program: its CLI, HTTP server, runtime, operator's tools and local stack."""
