"""Postmark's email, message and bounce APIs. The official SDK's model checks each email."""

import base64
import json
import re
import secrets
from uuid import uuid4

from aiohttp import web
from postmark.models.outbound.schemas import Email

from notify.testing import CALLBACK_URL, Accepted, HttpFake, Refuse, SignedCallback, require
from tests.fakes.mail import SENDER, iso_now, one_address

_FIELDS = {field.alias for field in Email.model_fields.values()}


class FakePostmark(HttpFake):
    """A look-up's status is a message event's type, and its error code a bounce's type."""

    def __init__(self, default_status="Delivered", **server):
        super().__init__(**server)
        self.default_status = default_status
        self._stopped = set()
        self.token, self.password = str(uuid4()), secrets.token_urlsafe(16)

    def settings(self, **changes):
        keys = {"server_token": self.token, "callback_password": self.password}
        return {"type": "postmark", "base_url": self.url, **keys, "from": SENDER, **changes}

    def callback(self, message, kind="Delivery", **changes):
        event = {
            "RecordType": kind,
            "MessageID": message.id,
            "MessageStream": message.fields["MessageStream"],
            "Email" if kind in ("Bounce", "SpamComplaint") else "Recipient": message.to,
            "Metadata": message.fields["Metadata"],
            **changes,
        }
        login = base64.b64encode(f"notify:{self.password}".encode()).decode()
        return SignedCallback(CALLBACK_URL, {"authorization": f"Basic {login}"}, json.dumps(event))

    def stop_sending(self, message):
        """Adds the event that follows a hard bounce, a complaint or an unsubscribe alike."""
        self._stopped.add(message.id)

    def _authenticate(self, request):
        require(request.headers.get("X-Postmark-Server-Token") == self.token, 401, "Bad token", 10)
        require(request.headers.get("Accept") == "application/json", 422, "JSON required", 409)

    def read(self, request, body):
        self._authenticate(request)
        require(request.path == "/email", 404, "Not found")
        require(request.content_type == "application/json", 422, "JSON required", 409)
        fields = json.loads(body)
        require(fields.keys() <= _FIELDS, 422, "Unexpected field", 403)
        email = Email.model_validate(fields)
        fits = all(len(name) <= 20 and len(value) <= 80 for name, value in email.metadata.items())
        require(fits and (email.text_body or email.html_body), 422, "Invalid email request", 300)
        reference = email.metadata.get("notify_reference")
        return Accepted(str(uuid4()), one_address(email.to), email.text_body, fields, reference)

    def look_up(self, request):
        self._authenticate(request)
        if request.path == "/messages/outbound":
            require({"count", "offset"} <= request.query.keys(), 422, "Paging is required", 700)
            message = self.find(request.query["metadata_notify_reference"])
            found = [self._summary(message)] if message else []
            return web.json_response({"TotalCount": len(found), "Messages": found})
        if bounce := re.fullmatch(r"/bounces/([0-9]+)", request.path):
            message = self.accepted[int(bounce[1]) - 1]
            return web.json_response({"MessageID": message.id, "Type": message.error_code})
        path = re.fullmatch(r"/messages/outbound/([^/]+)/details", request.path)
        require(path, 404, "Not found")
        if (message := self.find(path[1])) is None:
            return self.refuse(Refuse(422, 701, "This message was not found."))
        details = {"BounceID": str(self.accepted.index(message) + 1)} if message.error_code else {}
        events = [{"Type": message.status or self.default_status, "Details": details}]
        if message.id in self._stopped:
            change = {"Origin": "Recipient", "SuppressSending": "True"}
            events.append({"Type": "SubscriptionChanged", "Details": change})
        return web.json_response({**self._summary(message), "MessageEvents": events})

    def _summary(self, message):
        return {"MessageID": message.id, "Status": "Sent", "Metadata": message.fields["Metadata"]}

    def success(self, message):
        taken = {"To": message.to, "SubmittedAt": iso_now(), "MessageID": message.id}
        return web.json_response({**taken, "ErrorCode": 0, "Message": "OK"})

    def error(self, step):
        return {"ErrorCode": step.code, "Message": step.text}
