"""When a workflow is due."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from lmkiln.config import Config, Interval
from lmkiln.errors import suggest

WEBHOOK = "LMKILN_WEBHOOK"
_LONGEST_WAIT = timedelta(days=1)


class Schedule(Config):
    cron: str
    """Minute, hour, day of the month, month and day of the week: "0 3 * * 1" is 03:00 on Mondays."""
    timezone: str = "UTC"
    """The IANA name of the zone that `cron` is read in, such as Asia/Seoul."""
    retries: Annotated[int, Field(ge=0, le=100)] = 3
    """How often a run that failed is tried again."""
    retry_after: Interval = timedelta(minutes=5)
    """The wait before the first retry. It doubles each time, up to a day."""

    @model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, values: Any) -> Any:
        if isinstance(values, dict) and "webhook" in values:
            raise ValueError(
                f"a webhook's address is a secret, and this file is copied to clusters; put it in {WEBHOOK}"
            )
        return values

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        try:
            if len(cron.split()) != 5:  # cronsim would read a sixth as seconds, in front
                raise CronSimError("wrong number of fields")
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it is never due"
            raise ValueError(f"cannot use '{cron}' ({cause}); write five fields, as in '0 3 * * 1'") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        import zoneinfo

        try:
            zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            remedy = suggest(name, zoneinfo.available_timezones(), "write an IANA name such as Asia/Seoul")
            raise ValueError(f"unknown time zone '{name}'; {remedy}") from None
        return name

    @field_validator("retry_after", mode="before")
    @classmethod
    def _is_duration(cls, value: Any) -> Any:
        if not (
            isinstance(value, timedelta) or re.fullmatch(r"(?=.*[1-9])\d{1,6}(\.\d+)? ?(s|sec|m|min|h|d)", str(value))
        ):
            raise ValueError(f"{value!r} should be a duration such as 90s, 10m or 2h")
        return value

    def wait_after(self, failures: int) -> timedelta:
        assert isinstance(self.retry_after, timedelta)
        return min(_LONGEST_WAIT, min(_LONGEST_WAIT, self.retry_after) * (1 << min(failures - 1, 25)))

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        """In UTC, and each later than the one before."""
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        for time in CronSim(self.cron, moment.astimezone(ZoneInfo(self.timezone))):
            # Around a change of the clocks, cronsim can give a time twice, or one that has passed.
            if time.astimezone(UTC) > moment:
                yield (moment := time.astimezone(UTC))

    def next_after(self, moment: datetime) -> datetime:
        return self.local(next(self.times_after(moment)))

    def latest(self, count: int, after: datetime, until: datetime) -> list[datetime]:
        """The last times in a span, found without going through all of a long one."""
        window = timedelta(hours=1)
        while True:
            start = max(after, until - window)
            times = list(takewhile(lambda time: time <= until, self.times_after(start)))
            if len(times) >= count or start == after:
                return times[-count:]
            window *= 4

    def local(self, moment: datetime) -> datetime:
        from zoneinfo import ZoneInfo

        return moment.astimezone(ZoneInfo(self.timezone))
