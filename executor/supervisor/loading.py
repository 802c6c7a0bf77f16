"""The supervisor imports all the code of a job before it forks the attempt.

An attempt then imports nothing, and no attempt repeats the work. But a fork costs more as its
parent grows, so the code for git, forges, agents and secrets is imported only with the first job
that needs it. It comes from the supervisor's build, which no upgrade changes. Code that fails to
import becomes a blocker on the jobs that need it, and all other jobs go on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

from executor import agents, jobs
from executor.config.agents import kind_of
from executor.config.kinds import declared_forge, resolve
from executor.config.settings import Settings
from executor.host.installation import Installation
from executor.model.exchange import Blocker, Claim, unloadable

# Each is a module, or `module:name`.
FOR_EVERY_JOB = ("executor.supervisor.children", "executor.phases:run_in_empty_folder")
FOR_SECRETS = ("executor.secrets.encodings", "executor.secrets.finder")
FOR_SANDBOX = (
    "executor.attempt.network",
    "executor.sandbox.child",
    "executor.sandbox.own_program",
    "executor.sandbox.view",
)
FOR_GIT = (
    *FOR_SECRETS,
    *FOR_SANDBOX,
    "executor.attempt.services",
    "executor.phases.recover",
    "executor.config.validate",
    # Our code and our libraries import these only at their first use.
    "difflib",
    "encodings.unicode_escape",
    "encodings.utf_8_sig",
    "jinja2.debug",
    "tomllib",
)


class Loader:
    """Imports code for the needs of jobs, and remembers what could not be imported."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self.offers = frozenset[str]()  # The needs for the job types that were loaded.
        self.blockers: dict[str, Blocker] = {}  # By need.

    def load_types(self) -> None:
        """Imports every job type, and offers those that load. What failed is tried again.

        They come all at once, or a job could be claimed ahead of a more urgent one of a type
        that is not offered yet. Their modules are light: the weight is in the phases.
        """
        self.blockers = {}
        for name in jobs.NAMES:
            with self._blocking_on_failure(f"type:{name}"):
                _import(*FOR_EVERY_JOB, f"executor.jobs.{name}:TYPE")
                self.offers |= {f"type:{name}"}

    def load_for(self, claim: Claim, settings: Settings) -> Blocker | None:
        """Imports the rest of what a job needs. Returns the blocker if some of that fails."""
        job = claim.job
        with self._blocking_on_failure(f"type:{job.type}"):
            if _has_secrets(settings):
                _import(*FOR_SECRETS)
            if not job.repo and settings.sandboxes(job, claim.submitters):
                self._installation.secure()
                _import(*FOR_SANDBOX)
        if job.repo:
            with self._blocking_on_failure("git"):
                self._installation.secure()
                _load_git()
            with self._blocking_on_failure(f"repo:{job.repo}"):
                self._installation.secure()
                _load_forges(job.repo, settings)
        if job.agent in settings.all_agents and (need := f"agent:{job.agent}") in job.needs:
            with self._blocking_on_failure(need):
                self._installation.secure()
                agents.load(kind_of(job.agent, settings.all_agents[job.agent]))
        if job.repo:
            with self._blocking_on_failure(f"type:{job.type}"):
                reviewers = {job.reviewer, *(repo.reviewer for repo in settings.repos.values())}
                for name, agent in settings.all_agents.items():
                    if name in reviewers:
                        agents.load(kind_of(name, agent))
        return next((each for need, each in self.blockers.items() if need in job.needs), None)

    @contextmanager
    def _blocking_on_failure(self, need: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.blockers[need] = unloadable(need, error)


def load_everything(settings: Settings) -> None:
    """Imports the code for every job that these settings allow, and raises whatever that does."""
    _import(*FOR_EVERY_JOB, *(f"executor.jobs.{name}:TYPE" for name in jobs.NAMES))
    _load_git()
    _load_forges("", settings)
    for name, agent in settings.all_agents.items():
        agents.load(kind_of(name, agent))


def _load_git() -> None:
    phases = dir(resolve_name("executor.phases:"))
    _import(*FOR_GIT, *(f"executor.phases:{name}" for name in phases))


def _import(*names: str) -> None:
    for name in names:
        # Without a colon, a module that fails to import would be taken for a missing attribute.
        resolve_name(name if ":" in name else f"{name}:")


def _has_secrets(settings: Settings) -> bool:
    """Says whether even a job with no repository has secrets to redact."""
    from executor.secrets.known import secrets_in_settings

    token_files = (settings.token_file, *(agent.token_file for agent in settings.agents.values()))
    return bool(secrets_in_settings(settings)) or any(token_files)


def _load_forges(repo: str, settings: Settings) -> None:
    """Imports the code for a repository's forge, or for every forge if it is not given by name.

    Matching a path to its settings would resolve links, and that can stall.
    """
    from executor import forge

    for each in [settings.repos[repo]] if repo in settings.repos else settings.repos.values():
        if each.forge_kind:
            forge.load(each.forge_kind)
            _import("executor.forge.visible_text")
            if tracker := declared_forge(each.forge_kind).tracker:
                resolve(tracker)
        if each.github_app:
            _import("executor.forge.github.minting")
