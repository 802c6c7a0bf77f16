"""This module finds the permissions and settings on GitHub that would stop a `follow`."""

from collections.abc import Callable, Iterator

from executor.config.settings import MergeMethod, RepoSettings
from executor.forge.access import Trial, missing_rights, opening_a_pull, switched_off
from executor.forge.address import segment
from executor.forge.api import Api
from executor.forge.protocol import Gap
from executor.forge.reply import Reply
from executor.forge.rest import Json

SWITCHES = {
    "merge": "allow_merge_commit",
    "squash": "allow_squash_merge",
    "rebase": "allow_rebase_merge",
}
ONE = {"per_page": 1}


def missing_permissions(api: Api, repository: Reply, *, is_app: bool) -> Iterator[Gap]:
    """Tries each permission. The role that GitHub shows is the user's, and not the token's."""
    base = repository.json()["default_branch"]
    commit, no_ref = f"/commits/{segment(base)}", {"ref": f"refs/heads/{base}", "sha": "0" * 40}
    rerun = "/actions/runs/0/rerun-failed-jobs"
    trials = [
        Trial("Contents: write", "push and merge", "/git/refs", body=no_ref),
        opening_a_pull("Pull requests: write", base),
        Trial("Commit statuses: read", "see CI", f"{commit}/status", ONE),
        Trial("Actions: read", "see workflows and their logs", "/actions/runs", ONE),
        Trial("Actions: write", "run failed jobs again", rerun, body={}),
        Trial("Issues: read", "read tickets", "/issues", ONE, is_needed=False),
    ]
    if is_app:  # A fine-grained token cannot have this one.
        trials.append(Trial("Checks: read", "see other apps' checks", f"{commit}/check-runs", ONE))
    yield from missing_rights(api, trials)
    scopes = repository.headers.get("x-oauth-scopes")
    if scopes and "workflow" not in map(str.strip, scopes.split(",")):
        yield Gap("The token lacks `workflow`, which it needs to change workflow files.", False)


def hindering_rules(
    repo: RepoSettings, repository: Json, rules: Callable[[str], list[Json]], protection: Json
) -> Iterator[Gap]:
    """Holds the settings against the default branch's rulesets and its protection."""
    base = repository["default_branch"]
    allowed = {method for method, switch in SWITCHES.items() if repository.get(switch) is not False}
    for rule in rules("pull_request"):
        allowed &= set(rule.get("allowed_merge_methods") or allowed)
    if rules("required_linear_history") or protection.get("requiresLinearHistory"):
        allowed.discard(MergeMethod.MERGE)
    yield from switched_off(repo.merge_method, allowed, base)
    wants_signatures = rules("required_signatures") or protection.get("requiresSignatures")
    if wants_signatures and not repo.signing_key:
        yield Gap(f"{base} takes only signed commits. Set signing_key.")
