"""A registered model's versions and their history, which is kept in the versions' tags."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from lmkiln.errors import InputError
from lmkiln.step import Metrics

CHAMPION = "champion"
NAME = r"\w[\w.-]{0,199}"
IDENTITY_TAG, ENTRY_TAG, DATES_TAG = "lmkiln.identity", "lmkiln.entry", "lmkiln.dump_dates"
_EVENT_TAG = "lmkiln.event."
_FORMAT = 1


def checked_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError(f"{name!r:.60} cannot name a model; use up to 200 letters, digits, '_', '.' and '-'")
    return name


@dataclass(frozen=True)
class Event:
    action: Literal["promoted", "rejected", "rolled back", "restored"]
    reason: str
    against: int | None = None
    """The champion that it was compared with."""
    question: str = ""
    """Identifies the data, the metric and the margin."""
    metrics: Metrics = field(default_factory=dict)
    time: int = field(default_factory=time.time_ns)

    @property
    def tag(self) -> tuple[str, str]:
        return f"{_EVENT_TAG}{self.time}", json.dumps({"format": _FORMAT, **asdict(self)}, ensure_ascii=False)

    @classmethod
    def parse(cls, text: str) -> "Event":
        fields = json.loads(text)
        if fields.pop("format") > _FORMAT:
            raise InputError("this model's history was written by a newer lmkiln; upgrade lmkiln")
        return cls(**fields)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str
    run_id: str
    created: int
    """In milliseconds."""
    tags: Mapping[str, str]
    aliases: tuple[str, ...]

    @property
    def reference(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def identity(self) -> str:
        return self.tags.get(IDENTITY_TAG) or f"{self.source} {self.created}"

    @property
    def events(self) -> list[Event]:
        found = (Event.parse(text) for tag, text in self.tags.items() if tag.startswith(_EVENT_TAG))
        return sorted(found, key=lambda event: event.time)

    @property
    def status(self) -> str:
        if CHAMPION in self.aliases:
            return CHAMPION
        last = self.events[-1].action if self.events else "undecided"
        return "replaced" if last in ("promoted", "restored") else last


def champion_of(versions: list[Version]) -> Version | None:
    return next((version for version in versions if CHAMPION in version.aliases), None)
