"""Declaring a route. Access control, rate limits, validation and OpenAPI follow from this.

    routes = Routes()

    @routes.add("POST", "/v2/things/{id}", Right.MANAGE, RateClass.WRITE)
    async def change(request: ApiRequest, path: ThingPath, query: Options, body: Change) -> Thing:
        '''The summary, for OpenAPI.'''

`path`, `query` and `body` are each optional, and are pydantic models. A handler that reads the
body itself describes it with `reads`; one that makes its own response, with `answers`.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_type_hints

from aiohttp import web
from pydantic import BaseModel

from notify.auth.access import Right
from schemas.service_config import RateClass

JSON = "application/json"
Model = type[BaseModel]
Handler = Callable[..., Awaitable[BaseModel | web.StreamResponse]]
HandlerT = TypeVar("HandlerT", bound=Handler)
# By media type. None stands for text, or for a shape that is not ours to describe.
Content = Mapping[str, Model | None]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    right: Right
    rate_class: RateClass | None
    handler: Handler
    path_model: Model | None
    query_model: Model | None
    body_model: Model | None
    body_required: bool
    max_body: int
    reads: Content
    answers: Mapping[int, Content]  # The first is the status of a model that is returned.
    headers: Mapping[str, str]  # Those that it reads, with what each is for.


class Routes(list[Route]):
    """A list of routes, with a decorator that declares one."""

    def add(
        self,
        method: str,
        path: str,
        right: Right,
        rate_class: RateClass | None,
        *,
        status: int = 200,
        max_body: int = 64 * 1024,
        reads: Content | None = None,
        answers: Mapping[int, Content] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Callable[[HandlerT], HandlerT]:
        def declare(handler: HandlerT) -> HandlerT:
            hints = get_type_hints(handler)
            body = _model(hints.get("body"))
            optional = body and inspect.signature(handler).parameters["body"].default is None
            route = Route(
                method,
                path,
                right,
                rate_class,
                handler,
                path_model=_model(hints.get("path")),
                query_model=_model(hints.get("query")),
                body_model=body,
                body_required=not optional,
                max_body=max_body,
                reads=reads or ({JSON: body} if body else {}),
                answers=answers or {status: {JSON: _model(hints["return"])}},
                headers=headers or {},
            )
            self.append(route)
            return handler

        return declare


def _model(hint: Any) -> Model | None:
    """The model in `Thing` or in `Thing | None`."""
    kinds = (kind for kind in get_args(hint) or [hint] if isinstance(kind, type))
    return next((kind for kind in kinds if issubclass(kind, BaseModel)), None)
