"""This package declares the agent that is any program which speaks the Agent Client Protocol."""

from executor.config.kinds import ANTHROPIC, OPENAI, AgentKind

KIND = AgentKind(
    adapter=f"{__name__}.adapter:Acp",
    apis=(ANTHROPIC, OPENAI),
    login_advice="Give it a key with token_file or pass_env: it gets none of your own logins.",
)
