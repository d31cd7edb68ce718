"""An email's attachments and extra headers, made safe for any provider to write into MIME."""

import re
from binascii import b2a_base64
from urllib.parse import quote

from providers.mail.mailbox import one_line
from schemas.content import Attachment, Content

# Neither multipart nor message: MIME forbids base64 for them.
_MEDIA_TYPE = re.compile(
    r"(?!multipart/|message/)[\w.+-]{1,127}/[\w.+-]{1,127}(; ?[\w-]{1,40}=[\w.+-]{1,40}){0,4}",
    re.ASCII | re.IGNORECASE,
)
_IN_A_URL = "!#$%&'()*+,/:;=?@[]"
_IN_A_CONTENT_ID = "!#$%&'*+/=?@^`{|}"
_LONGEST_CONTENT_ID = 900


def attachments(content: Content) -> list[Attachment]:
    return [
        Attachment(
            one_line(each.filename) or "attachment",
            each.content_type
            if _MEDIA_TYPE.fullmatch(each.content_type)
            else "application/octet-stream",
            each.content,
            quote(each.content_id or "", _IN_A_CONTENT_ID)[:_LONGEST_CONTENT_ID] or None,
        )
        for each in content.attachments
    ]


def unsubscribe_headers(content: Content) -> dict[str, str]:
    if not content.unsubscribe_url:
        return {}
    return {
        "List-Unsubscribe": f"<{quote(content.unsubscribe_url, _IN_A_URL)}>",
        "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
    }


def base64_text(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()
