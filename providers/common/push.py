"""What a push notification shows."""

from schemas.content import Content


def alert(content: Content) -> dict[str, str]:
    """Empty for a message that only carries data to the app."""
    parts = {"title": content.subject, "body": content.body}
    return {name: text for name, text in parts.items() if text}
