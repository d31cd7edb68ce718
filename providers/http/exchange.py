"""The two names that the schema registry's client imports from here."""

from providers.http.response import Response
from providers.http.settings import HttpSettings

__all__ = ["HttpSettings", "Response"]
