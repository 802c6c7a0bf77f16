"""This module gathers what one of a job's programs may reach, and makes its gateway."""

import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from urllib.parse import parse_qsl, urlsplit

from executor.attempt.attempt import Attempt
from executor.attempt.programs import Program
from executor.config.network import HostPattern, NetworkUse
from executor.gateway.handle import Gateway
from executor.gateway.listeners import LOOPBACK
from executor.gateway.mirrors import mirrors_in_variables, mirrors_of_user
from executor.gateway.registries import OPENED, REGISTRIES
from executor.gateway.rules import Reach, Rules, Target
from executor.gateway.server import Refused
from executor.model.records import replace
from executor.process import environment
from executor.sandbox.plan import Network, Place, Role, secrets_for


def open_gateway(
    attempt: Attempt, place: Place, program: Program, network: Network | None
) -> Gateway:
    """Makes the gateway for a program. `network` is None where it has no sandbox."""
    rules = None
    if network and network.use is not NetworkUse.HOST:
        urls = [*program.reaches, *_mcp_urls(attempt, program.role)]
        rules = _rules(attempt, place, network, urls)
    gateway = Gateway(
        attempt.scope,
        rules,
        program.service,
        partial(_refused, attempt, program),
        secrets=secrets_for(program.role, program.code, attempt.repo),
        given={*attempt.repo.env, *attempt.settings.pass_env, *attempt.job.env},
    )
    if network and not rules and environment.proxy_has_login():
        gateway.stand_in_for_proxy()
    return gateway


def _rules(attempt: Attempt, place: Place, network: Network, urls: list[str]) -> Rules:
    tunnelled = [*map(HostPattern.parse, network.allow_hosts), *_patterns(urls)]
    named = list(tunnelled)
    listed: list[HostPattern] = []
    users = [*_users_mirrors(), *mirrors_in_variables(attempt.repo.env)]
    jobs = mirrors_in_variables(attempt.job.env)
    if network.use is not NetworkUse.NONE:
        named += _patterns(users)
        listed += REGISTRIES
        # Whoever holds a token to submit must not open the host's own ports by naming them.
        jobs_own = named if attempt.settings.trusts(attempt.claim.submitters) else listed
        jobs_own += _patterns(jobs)
    forwarded = [Target(host, port) for port in network.ports for host in (LOOPBACK, "localhost")]
    abstract_sockets = []
    if database := _database(attempt, place):
        if database.host.startswith("@"):
            abstract_sockets.append(f"{database.host[1:]}/.s.PGSQL.{database.port}")
        elif not database.host.startswith("/"):  # A socket's folder is mounted.
            forwarded.append(Target.of(*database))
    rules = Rules(
        anyone=Reach.PUBLIC if network.use is NetworkUse.PUBLIC else Reach.NOWHERE,
        listed=listed,
        named=named,
        forwarded=forwarded,
        abstract_sockets=abstract_sockets,
        opened=OPENED if network.use is NetworkUse.REGISTRIES else (),
        tunnelled=tunnelled,
    )
    mirrors: dict[Target, list[str]] = {}
    for url in dict.fromkeys([*users, *jobs]) if rules.opened else ():
        if (target := Target.in_url(url)) and not rules.is_registry(target):
            mirrors.setdefault(target, []).append(urlsplit(url).path.rstrip("/"))
    return replace(rules, mirrors=mirrors)


@cache
def _users_mirrors() -> list[str]:
    return mirrors_of_user(os.environ)


def _patterns(urls: Iterable[str]) -> list[HostPattern]:
    return [HostPattern(*target) for target in map(Target.in_url, urls) if target]


def _database(attempt: Attempt, place: Place) -> Target | None:
    """Returns where the job's database listens. Its host may be a socket's folder or name."""
    settings = attempt.repo.database
    if not (url := settings and place.variables.get(settings.variable)):
        return None
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    host = query.get("hostaddr") or query.get("host") or parts.hostname
    return Target(host, int(query.get("port") or parts.port or 5432)) if host else None


def _mcp_urls(attempt: Attempt, role: Role) -> Iterator[str]:
    """Yields the addresses of the MCP servers that the settings give the job's agent."""
    agent = attempt.settings.all_agents.get(attempt.job.agent or "")
    if agent and role is Role.WORKER:
        yield from (server.url for server in agent.mcp.values() if server.url)


def _refused(attempt: Attempt, program: Program, refused: Refused) -> None:
    program.on_refused(refused.target)
    # A name can be made of anything that the program knows.
    is_new = attempt.journal.saw_refusal(target := attempt.secrets.redact(refused.target))
    if reason := attempt.secrets.redact(refused.reason):
        attempt.log.note(f"the sandbox may only download from {target}: {reason}")
    elif is_new:
        attempt.log.note(f"the sandbox may not reach {target}")
