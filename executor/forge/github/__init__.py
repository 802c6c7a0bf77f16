"""This package declares GitHub, which includes GitHub Enterprise."""

from executor.config.kinds import ForgeKind

KIND = ForgeKind(connect=f"{__name__}.adapter:connect", hosts=("github.com",))
