"""This is the text of the files that `executor init` writes."""

import json
import re

from executor.config.policy import Policy

SETTINGS = """\
# This host's settings. Each line that is commented out shows an example.
# After a change, run `executor doctor`, and `executor-ctl reload` if a supervisor runs.

# Attempts at once. By default the number of CPUs.
# slots = 4

# Which jobs run in the sandbox: "agents" (the default), "all" or "off".
# sandbox = "all"

# Variables that jobs get from the supervisor, beside PATH, HOME, the locale and proxies.
# pass_env = ["JAVA_HOME"]

# Claude Code and Codex need no table. With one, you can cap what they spend, in dollars.
# [agents.claude]
# max_job_cost = 5
# max_daily_cost = 50

# Jobs name this repository with --repo. They start from its url, and push their branches there.
{repo}
# The agent of a job that names no worker. By default "claude".
# agent = "codex"

# With a token, jobs open pull requests. The forge is "github" or "gitea".
# forge = "github"
# forge_token_file = "forge.token"
"""

POLICY = """\
# How jobs set up and check this repository. It is read from the base branch, so commit it.

# Runs before the worker and before the checks. It may make only ignored or kept files.
setup = {setup}

# What stays warm between jobs and is never committed. Patterns are as in .gitignore.
keep = {keep}

# A commit is pushed only if all of these pass on it.
{checks}

# Formatters, run before the executor commits.
fix = []

# Paths that a worker may not change, such as ".github/".
protected = []
"""


def settings_text(name: str, url: str) -> str:
    """Returns a settings file that names one repository."""
    return SETTINGS.format(repo=repo_table(name, url))


def repo_table(name: str, url: str) -> str:
    """Returns the table by which the settings name a repository."""
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)
    return f"[repos.{key}]\nurl = {_toml(url)}\n"


def policy_text(policy: Policy) -> str:
    """Returns a `.executor.toml` with the policy's setup, kept paths and checks."""
    checks = [check.run for check in policy.checks or ()]
    # An empty list would say that the repository has no checks on purpose.
    line = f"checks = {_toml(checks)}" if checks else '# checks = ["make test"]'
    return POLICY.format(setup=_toml(policy.setup), keep=_toml(policy.keep), checks=line)


def _toml(value: str | list[str]) -> str:
    """Writes a value as JSON, which TOML can read as long as it has no surrogate pairs."""
    return json.dumps(value, ensure_ascii=False)
