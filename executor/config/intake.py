"""This module defines the `[repos.NAME.intake]` tables of the settings."""

from dataclasses import dataclass
from typing import Annotated

from executor.model.fields import Dollars, Rule, line
from executor.model.job import Until
from executor.model.quantities import Duration

USUAL_INTERVAL = 60.0


def _label(value: object) -> str:
    if "," in (label := line(value).strip()):
        raise ValueError("must hold no comma, since forges would take it for two labels")
    return label


@dataclass(frozen=True, kw_only=True)
class IntakeSettings:
    """Holds one repository's table. The last three are for the jobs that its orders queue."""

    label: Annotated[str, Rule(_label)] = "executor"
    interval: Duration = USUAL_INTERVAL
    until: Until | None = None
    timeout: Duration | None = None
    max_cost: Dollars | None = None
