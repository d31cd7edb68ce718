"""One folder for each provider: `send` makes its calls, and `webhooks` reads its callbacks."""
