"""This module does all talking to a remote: it lists its refs, fetches, and pushes with a lease.

Every call has a deadline. A transfer may take as long as it needs, but not fall silent.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from executor.model.errors import AttemptError, ErrorKind
from executor.workspace import repair
from executor.workspace.git import (
    HOST_FAULTS,
    Git,
    GitError,
    GitTimeout,
    Output,
    without_credentials,
)
from executor.workspace.mirror import FETCH, DamagedMirror, Mirror, list_refs
from executor.workspace.objects import algorithm_of

BRANCHES, TRACKING, TAGS = "refs/heads/", "refs/remotes/origin/", "refs/tags/"
SERVED = "refs/served/"  # Commits that the remote gave out by id, though no branch leads to them.
PUSH = ("push", "--progress", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
SILENCE = 120.0
SHA256_LENGTH = 64

# Git exits 128 for all of these, so only its words tell a refusal from an outage.
REFUSALS = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied \(|"
    r"Host key verification failed|[Rr]epository ('.*' )?not found|(error:|HTTP) 40[1347]\b|"
    r"Permission to .* denied|dubious ownership|Git credentials for .* not found|"
    r"Authorization error|Authentication required|marked as read only|not allowed to push|"
    r"access denied or repository not exported|(response|code) 407\b"
)
# The remote answered, or this host cannot ask, and it would be the same on every try.
HOPELESS = re.compile(
    r"(error:|HTTP) (?!408|409|423|425|429|499)4\d\d\b|\[4(1[03]|22)\]|Client error: |"
    r"Unprocessable entity|Not Implemented: |Insufficient server storage|"
    r"over its data quota|exceeded its LFS budget|exceeds maximum allowed size|"
    r"SSL certificate (OpenSSL verify|problem)|certificate verification failed|x509: |"
    r"certificate subject name|no matching (host key type|key exchange method|cipher)|"
    r"[Uu]nable to find remote helper|is not a git command|transport '.*' not allowed|"
    r"protocol '.*' is not supported|is this a git repository\?|bad/illegal format|URL rejected|"
    r"cannot run ssh|lazy fetching disabled|mismatched algorithms|repository's hash algorithm"
)
OUTAGES = re.compile(r"unable to access|RPC failed|^ssh: |Connection (reset|closed|refused)", re.M)
NOT_SERVED = re.compile(r"not our ref|unadvertised object|find remote ref|not a commit")
DECLINED_FOR_NOW = re.compile(r"(?i)rejected\] \((internal server error|.*timed out)")


@dataclass(frozen=True)
class RemoteRefs:
    """Holds the remote's refs as they were when fetched. The mirror has every commit named."""

    default_branch: str | None
    refs: dict[str, str]  # By their names in the mirror.

    def head(self, branch: str) -> str | None:
        return self.refs.get(TRACKING + branch)

    @property
    def default_head(self) -> str | None:
        return self.head(self.default_branch) if self.default_branch else None

    def as_in_clone(self, base: str) -> dict[str, str]:
        """Returns the refs, with local branches for the default branch and for `base`."""
        names = filter(None, [self.default_branch, base])
        return self.refs | {BRANCHES + name: head for name in names if (head := self.head(name))}


def fetch(mirror: Mirror) -> RemoteRefs:
    """Brings the mirror up to date, and repairs it if need be. If all is well, it takes no lock."""
    if not repair.needs_repair(mirror):
        try:
            return _fetch(mirror)
        except AttemptError as error:
            if not _may_be_damage(mirror, error):
                raise
    mirror.suspect()
    with mirror.changing() as git:
        if repair.needs_repair(mirror):  # Or another attempt did it while we waited.
            _repair(mirror, git)
    return _fetch(mirror)


def _repair(mirror: Mirror, git: Git) -> None:
    has_gaps = repair.clear_damage(mirror, git)
    if has_gaps and (theirs := _list_remote(mirror)).refs:
        mirror.create(git, _object_format(theirs), seeded=False)
        _fetch_refs(mirror, git, "--refetch")
        repair.restore_checkpoints(mirror, git)
        mirror.take_up_fetched(git)
    elif mirror.is_whole:
        repair.restore_checkpoints(mirror, git)
    repair.declare_sound(mirror)


def _may_be_damage(mirror: Mirror, error: AttemptError) -> bool:
    """Says whether a failed fetch is reason enough to read the whole mirror."""
    cause = error.__cause__ or error
    if not isinstance(cause, GitError):
        return isinstance(error, DamagedMirror)
    if isinstance(cause, GitTimeout) or not mirror.path.exists():
        return False
    if any(words.search(cause.detail) for words in (HOST_FAULTS, REFUSALS, HOPELESS, OUTAGES)):
        return False
    # A listing reads no more of the mirror than its configuration.
    return cause.subcommand != "ls-remote" or not repair.opens(mirror.git)


def _fetch(mirror: Mirror) -> RemoteRefs:
    theirs = _list_remote(mirror)
    ours = list_refs(mirror.git, TRACKING, TAGS) if mirror.is_whole else {}
    if not theirs.refs or ours == theirs.refs:
        return theirs
    with mirror.changing() as git:
        is_new = not mirror.path.exists()
        if not mirror.is_whole:
            mirror.create(git, _object_format(theirs))
        _fetch_refs(mirror, git, flush_refs=not is_new)
        refs = mirror.take_up_first_fetch(git) if is_new else mirror.take_up_fetched(git)
    named = {ref: id for ref, id in refs.items() if ref.startswith((TRACKING, TAGS))}
    return RemoteRefs(theirs.default_branch, named)


def _object_format(theirs: RemoteRefs) -> str:
    return algorithm_of(next(iter(theirs.refs.values())))


def _fetch_refs(mirror: Mirror, git: Git, *options: str, flush_refs: bool = True) -> None:
    refspecs = (f"+{BRANCHES}*:{TRACKING}*", f"+{TAGS}*:{TAGS}*")
    with reaching(mirror):
        git = git.using(GIT_DIR=mirror.fetched)
        options = ("--prune", "--update-shallow", *options)
        config = {} if flush_refs else {"core.fsync": "objects"}
        download(git, mirror.url, *options, refspecs=refspecs, config=config)


def download(
    git: Git, url: str, *options: str, refspecs: tuple[str, ...], config: Mapping[str, str] = {}
) -> None:
    """Runs one `git fetch` from a remote, and ends it if it falls silent."""
    if _is_on_this_host(url):
        # A partial clone must get what it lacks from its own remote, which git forbids by default.
        git = git.using(GIT_NO_LAZY_FETCH="0")
    command = [word for word in FETCH if word != "-q"]
    git.reporting_to(None)(
        *(*command, "--progress", *options, "--", url, *refspecs),
        config={**config, "fetch.unpackLimit": "1"},  # Git shows no progress while it unpacks.
        silence=SILENCE,
    )


def _is_on_this_host(url: str) -> bool:
    return url.startswith(("/", "file://"))


def fetch_commit(mirror: Mirror, commit: str) -> bool:
    """Fetches one commit by id, and says whether the remote gave it out.

    A submodule may be pinned to a commit that is on no branch.
    """
    with mirror.changing() as git:
        with reaching(mirror):
            try:
                refspec = f"+{commit}:{SERVED}{commit}"
                download(git.using(GIT_DIR=mirror.fetched), mirror.url, refspecs=(refspec,))
            except GitError as error:
                if NOT_SERVED.search(error.detail):
                    return False
                raise
        mirror.take_up_fetched(git)
    return True


def require_free_name(remote: RemoteRefs, branch: str) -> None:
    """Refuses a branch that git cannot have beside one of the remote's, as `a/b` beside `a`."""
    for name in (ref.removeprefix(TRACKING) for ref in remote.refs if ref.startswith(TRACKING)):
        if branch.startswith(f"{name}/") or name.startswith(f"{branch}/"):
            raise AttemptError(
                ErrorKind.PUSH_REJECTED,
                f"The remote has a branch {name}, and git cannot have {branch} beside it. Choose "
                f"another --branch, or rename {name} there and retry the job.",
            )


def require_push_access(mirror: Mirror, commit: str, branch: str) -> None:
    """Refuses a remote that would let this host push nothing. An outage is left for later."""
    if _is_on_this_host(mirror.url):
        path = mirror.url.removeprefix("file://")
        if os.path.isdir(path) and not os.access(path, os.W_OK):
            raise AttemptError(ErrorKind.PUSH_UNAUTHORIZED, f"This user cannot write to {path}.")
        return
    try:
        with reaching(mirror, pushing=True):
            refspec, git = f"+{commit}:{BRANCHES}{branch}", mirror.git.reporting_to(None)
            git(*PUSH, "--dry-run", "--", mirror.url, refspec, timeout=SILENCE)
    except AttemptError as error:
        if error.kind is not ErrorKind.REMOTE_UNREACHABLE or mirror.scope.reason:
            raise


def read_head(mirror: Mirror, branch: str) -> str | None:
    """Asks the remote where a branch is now."""
    return _list_remote(mirror, "--heads").head(branch)


def push(mirror: Mirror, commit: str, branch: str, *, replacing: str | None) -> None:
    """Moves the branch only if it is still at `replacing`, and reads the remote back."""
    ref, failure = BRANCHES + branch, None
    with reaching(mirror, pushing=True):
        try:
            pushed = mirror.git.reporting_to(mirror.suspect)(
                *(*PUSH, "--porcelain", f"--force-with-lease={ref}:{replacing or ''}"),
                *("--", mirror.url, f"{commit}:{ref}"),
                ok=(0, 1),
                silence=SILENCE,
            )
        except GitTimeout as error:  # The remote may have taken it, and only failed to say so.
            pushed, failure = Output(1, b"", ""), error
        found = read_head(mirror, branch)
        if found == commit:
            return
        said = without_credentials(f"{pushed.text}\n{pushed.errors}".strip())
        is_declined = "rejected]" in pushed.text and not DECLINED_FOR_NOW.search(pushed.text)
        is_final = not is_declined and (REFUSALS.search(said) or HOPELESS.search(said))
        if found == replacing and (failure or is_final):
            raise failure or GitError("push", said)
    if found != replacing:
        raise AttemptError(
            ErrorKind.HEAD_MOVED,
            f"{branch} is now {f'at {found}' if found else 'deleted'} on the remote, and was left "
            f"so. The verified commit is {commit}.",
        )
    if is_declined:
        raise AttemptError(ErrorKind.PUSH_REJECTED, f"The remote declined {branch}: {said}")
    raise AttemptError(ErrorKind.PUSH_UNCONFIRMED, f"{branch} is not at {commit} after: {said}")


def _list_remote(mirror: Mirror, option: str = "--symref") -> RemoteRefs:
    with reaching(mirror):
        git = mirror.git.reporting_to(None)
        listing = git("ls-remote", option, "--", mirror.url, timeout=SILENCE).text
    default, refs = None, {}
    for line in filter(None, listing.split("\n")):
        value, _, name = line.partition("\t")
        if value.startswith("ref: "):
            if name == "HEAD":
                default = value.removeprefix(f"ref: {BRANCHES}")
        elif name.startswith(BRANCHES):
            refs[TRACKING + name.removeprefix(BRANCHES)] = value
        elif name.startswith(TAGS) and not name.endswith("^{}"):
            refs[name] = value
    return RemoteRefs(default, refs)


@contextmanager
def reaching(mirror: Mirror, *, pushing: bool = False) -> Iterator[None]:
    """Turns git's failure to reach a remote into a refusal or an outage.

    It is an outage too if the job's time runs out meanwhile, since no worker is to blame for that.
    """
    url, had_time = without_credentials(mirror.url), mirror.scope.reason is None
    try:
        yield
    except GitError as error:
        if HOST_FAULTS.search(error.detail):
            raise
        kind = ErrorKind.REMOTE_UNREACHABLE
        if REFUSALS.search(error.detail):
            kind = ErrorKind.PUSH_UNAUTHORIZED if pushing else ErrorKind.REMOTE_REFUSED
        elif HOPELESS.search(error.detail):
            kind = ErrorKind.PUSH_REJECTED if pushing else ErrorKind.REMOTE_REFUSED
        raise AttemptError(kind, f"{url}: {error.detail}") from error
    except AttemptError as error:
        if error.kind is not ErrorKind.TIMEOUT or not (had_time or pushing):
            raise
        message = f"{url} had not finished answering when the job's time ran out."
        raise AttemptError(ErrorKind.REMOTE_UNREACHABLE, message) from error
