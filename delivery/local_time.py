"""Quiet hours and midnights on a local clock, correct across daylight saving changes."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from schemas.tenant import QuietHours

_DAY = timedelta(days=1)


def quiet_until(hours: QuietHours, zone_name: str, now: datetime) -> datetime | None:
    local = now.astimezone(ZoneInfo(zone_name))
    after_start, before_end = local.time() >= hours.start, local.time() < hours.end
    overnight = hours.start > hours.end
    quiet = (after_start or before_end) if overnight else (after_start and before_end)
    return _next(hours.end, local) if quiet else None


def local_day(zone_name: str, now: datetime) -> date:
    return now.astimezone(ZoneInfo(zone_name)).date()


def next_midnight(zone_name: str, now: datetime) -> datetime:
    return _next(time.min, now.astimezone(ZoneInfo(zone_name)))


def _next(reading: time, local: datetime) -> datetime:
    """The next moment at which the clock shows `reading` or, where it is skipped, would have."""
    day = local.date() if local.time() < reading else local.date() + _DAY
    wall = datetime.combine(day, reading, local.tzinfo)
    first = wall.astimezone(UTC)
    # In the hour that repeats, the first occurrence may already be past.
    return first if first > local.astimezone(UTC) else wall.replace(fold=1).astimezone(UTC)
