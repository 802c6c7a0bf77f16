"""This module holds the reasons that the guard gives. Each tells the agent what to do instead."""


class Refusal(Exception):
    """Says that the tool call must not run, and why."""


PUSH = (
    "Do not push. Leave your work committed on this branch: "
    "the executor checks it and pushes it when you finish."
)
PULL_REQUEST = (
    "Do not open, change or merge pull requests, or write through the forge's API: the executor "
    "publishes your work when you finish. Reading is fine. Put what you want said in your final "
    "message."
)
STEERING = (
    "Do not run executor or executor-ctl from a job. "
    "If the queue needs a change, say so in your final message."
)
PROTECTED = (
    "{} is protected, and this job may not change it. "
    "Leave it as it is; if it needs a change, say so in your final message."
)
UNREADABLE = "This call could not be checked ({}). Try it in a smaller or simpler form."
