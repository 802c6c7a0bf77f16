"""This module declares the agent that is any program, and that the settings alone describe."""

from executor.config.kinds import AgentKind

KIND = AgentKind(adapter="executor.agents.adapter:Adapter")
