"""What `lmkiln.run` returns and `--json` prints, and how a result is put in words."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from lmkiln.storage import Location

Status = Literal["done", "cached", "failed", "skipped"]


class StepResult(TypedDict):
    status: Status
    output: str | None
    run_id: str | None
    metrics: dict[str, float]


class Result(TypedDict):
    steps: dict[str, StepResult]


def _number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.3f}"


def headline_text(metrics: Mapping[str, float], headline: Iterable[str]) -> str:
    """Such as `accuracy 0.840 ± 0.012, f1 0.831 ± 0.015`."""
    spreads = {name: metrics.get(f"{name}_std") for name in headline if name in metrics}
    return ", ".join(
        f"{name} {_number(metrics[name])}{f' ± {_number(spread)}' if spread else ''}"
        for name, spread in spreads.items()
    )


def read_sample(output: Location) -> str:
    """The text that a language model left in its output, as one printable line."""
    file = output / "sample.txt"
    return "".join(filter(str.isprintable, " ".join(file.read_bytes().decode().split()))) if file.exists() else ""
