"""One folder for each provider.

`send` holds its settings and makes its calls. Where it has them, `webhooks` verifies and parses its
callbacks, and `codes` classifies its error codes.
"""
