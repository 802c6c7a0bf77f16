"""This module declares the agent that is any program, and that the settings alone describe."""

from executor.config.kinds import ANTHROPIC, OPENAI, AgentKind

KIND = AgentKind(adapter="executor.agents.adapter:Adapter", apis=(ANTHROPIC, OPENAI))
