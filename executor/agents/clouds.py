"""This module holds what the agents' ways to Amazon Bedrock have in common."""

import configparser
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from executor.model.errors import AttemptError, ErrorKind

AWS_KEY = "AWS_BEARER_TOKEN_BEDROCK"
AWS_VARIABLES = (AWS_KEY, "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE")
# The relay signs with these, and the agent gets none of them.
AWS_LOGIN = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
)


def aws_region(variables: Mapping[str, str]) -> str:
    """Returns the region that the variables or the profile give, or else AWS's first."""
    if region := variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION"):
        return checked_name(region)
    env, config = {**os.environ, **variables}, configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, ValueError):
        config.read(os.path.expanduser(env.get("AWS_CONFIG_FILE") or "~/.aws/config"))
    profile = env.get("AWS_PROFILE") or "default"
    found = (config.get(name, "region", fallback="") for name in (f"profile {profile}", profile))
    return checked_name(next(filter(None, found), "us-east-1"))


def checked_name(name: str) -> str:
    """Refuses a region or a resource that could not be part of a host's name."""
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise AttemptError(ErrorKind.NOT_LOGGED_IN, f"{name!r} names no region or resource.")
    return name
