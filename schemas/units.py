"""Durations and rates as people write them, and the base of every settings model."""

import re
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from schemas.validation import suggestion

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d{1,9}(?:\.\d+)?"
_UNIT = "|".join(_SECONDS)
_DURATION = re.compile(rf"({_NUMBER})\s*({_UNIT})")
_RATE = re.compile(rf"({_NUMBER})\s*/\s*({_NUMBER})?\s*({_UNIT})")
_LONGEST = timedelta(days=36500)


class Settings(BaseModel):
    """The base of every configuration model: immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value.keys() - known:
                context = {"key": str(key), "hint": suggestion(key, known)}
                raise PydanticCustomError("unknown_key", "is not a known key{hint}", context)
        return value


def parse_duration(text: object) -> timedelta:
    if isinstance(text, timedelta):
        return text
    match = _DURATION.fullmatch(str(text).strip().lower())
    if not match:
        raise ValueError("write a number and a unit (ms, s, m, h or d), such as 30s")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if not _SECONDS["ms"] <= seconds <= _LONGEST.total_seconds():
        raise ValueError(f"must be at least 1ms and at most {_LONGEST.days}d")
    return timedelta(seconds=seconds)


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "pattern": f"^{_NUMBER}({_UNIT})$"}),
]


class Scope(StrEnum):
    """Who shares a provider's bucket."""

    GLOBAL = "global"
    PER_TENANT = "per-tenant"
    PER_SENDER = "per-sender"
    PER_FROM_NUMBER = "per-from-number"


class Rate(Settings):
    """A rate limit, written `100/s`, `5/10m`, or `{limit: 100/s, burst: 20, scope: global}`."""

    count: float = Field(gt=0, allow_inf_nan=False)
    window: Duration
    burst: int | None = Field(default=None, ge=1)
    scope: Scope = Scope.PER_TENANT

    @model_validator(mode="before")
    @classmethod
    def _read_limit(cls, value: Any) -> Any:
        fields = dict(value) if isinstance(value, dict) else {"limit": value}
        if "count" in fields:
            return fields
        match = _RATE.fullmatch(str(fields.pop("limit", "")).strip().lower())
        if not match:
            raise ValueError("write a count per unit of time, such as 100/s or 5/10m, or none")
        return {**fields, "count": match[1], "window": f"{match[2] or 1}{match[3]}"}

    @property
    def per_second(self) -> float:
        return self.count / self.window.total_seconds()


def _is_none(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "none"


def _as_windows(value: object) -> object:
    if _is_none(value):
        return ()
    return value if value is None or isinstance(value, list | tuple) else [value]


OptionalRate = Annotated[Rate | None, BeforeValidator(lambda v: None if _is_none(v) else v)]
# Left out, the provider's declared windows apply; `none` lifts them.
Windows = Annotated[tuple[Rate, ...] | None, BeforeValidator(_as_windows)]
