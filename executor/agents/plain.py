"""Any other agent, from settings alone: the prompt on stdin, and its exit status as its word."""

from executor.agents.adapter import Adapter, Capability, Launch, LaunchRequest, Run
from executor.config.agents import AgentSettings
from executor.model.job import Posture

MODEL = "{model}"


class PlainAgent(Adapter):
    postures = frozenset({Posture.FULL})
    silence_timeout = None  # Many print nothing until they are done.

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        takes_model = any(MODEL in word for word in settings.argv)
        self.capabilities = frozenset([Capability.MODEL] * takes_model)

    def launch(self, request: LaunchRequest) -> Launch:
        rules = f"\n\n# The repository's instructions\n\n{request.instructions}"
        return Launch(
            argv=[word.replace(MODEL, request.model or "") for word in request.argv],
            prompt_suffix=rules if request.instructions else "",
        )

    def version(self, run: Run) -> None:
        """An unknown program might take any argument for a task."""
