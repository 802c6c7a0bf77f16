"""This package declares GitHub, which includes GitHub Enterprise."""

from executor.config.kinds import ForgeKind

KIND = ForgeKind(
    connect=f"{__name__}.adapter:connect",
    tracker=f"{__name__}.tracker:connect",
    hosts=("github.com",),
)
