"""This module does all talking to a remote: it lists its refs, fetches, and pushes with a lease."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from executor.model.errors import AttemptError, ErrorKind
from executor.workspace.git import GitError, without_credentials
from executor.workspace.mirror import FETCH, Mirror

BRANCHES, TRACKING, TAGS = "refs/heads/", "refs/remotes/origin/", "refs/tags/"
SERVED = "refs/served/"  # Commits that the remote gave out by id, though no branch leads to them.
LISTING_TIMEOUT = 120.0
PACK_REFS_ABOVE = 100
SHA256_LENGTH = 64

# Git exits 128 for all of these, so only its words tell a refusal from an outage.
REFUSALS = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied \(|"
    r"Host key verification failed|[Rr]epository ('.*' )?not found|returned error: 40[134]|"
    r"Permission to .* denied|dubious ownership|Git credentials for .* not found|"
    r"Authorization error|Authentication required"
)
NOT_SERVED = re.compile(r"not our ref|unadvertised object|find remote ref|not a commit")
# Git dies of SIGPIPE, signal 13, where the remote hangs up. Any other signal came from this host.
HOST_FAULTS = re.compile(
    r"No space left on device|Disk quota exceeded|couldn't write|exit status -(?!13\b)\d+"
)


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
    """Brings the mirror up to date. Where it already is, this takes no lock."""
    theirs = _list_remote(mirror)
    ours = _fetched_refs(mirror) if mirror.is_whole else {}
    if not theirs.refs or ours == theirs.refs:
        return theirs
    with mirror.changing() as git:
        is_new = not mirror.path.exists()
        if not mirror.is_whole:
            is_sha256 = len(next(iter(theirs.refs.values()))) == SHA256_LENGTH
            mirror.create(git, "sha256" if is_sha256 else "sha1")
        fetching = git.using(GIT_DIR=mirror.fetched)
        with reaching(mirror):
            fetching(
                *(*FETCH, "--prune", "--update-shallow", "--", mirror.url),
                *(f"+{BRANCHES}*:{TRACKING}*", f"+{TAGS}*:{TAGS}*"),
            )
        mirror.take_up_fetched(git)
        # Each fetched ref is a file, which every later listing would have to open. Only a new
        # mirror is packed here, since jobs write their own refs without the lock.
        if is_new and len(theirs.refs) > PACK_REFS_ABOVE:
            fetching("pack-refs", "--all")
            git("pack-refs", "--all")
        return RemoteRefs(theirs.default_branch, _fetched_refs(mirror))


def fetch_commit(mirror: Mirror, commit: str) -> bool:
    """Fetches one commit by id, and says whether the remote gave it out.

    A submodule may be pinned to a commit that is on no branch.
    """
    with mirror.changing() as git, reaching(mirror):
        try:
            refspec = f"+{commit}:{SERVED}{commit}"
            git.using(GIT_DIR=mirror.fetched)(*FETCH, "--", mirror.url, refspec)
        except GitError as error:
            if NOT_SERVED.search(error.detail):
                return False
            raise
        mirror.take_up_fetched(git)
    return True


def read_head(mirror: Mirror, branch: str) -> str | None:
    """Asks the remote where a branch is now."""
    return _list_remote(mirror, "--heads").head(branch)


def push(mirror: Mirror, commit: str, branch: str, *, replacing: str | None) -> None:
    """Moves the branch only if it is still at `replacing`, and reads the remote back."""
    ref = BRANCHES + branch
    with reaching(mirror, refusal=ErrorKind.PUSH_UNAUTHORIZED):
        pushed = mirror.git(
            *("push", "--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"),
            *(f"--force-with-lease={ref}:{replacing or ''}", "--", mirror.url, f"{commit}:{ref}"),
            ok=(0, 1),
        )
    found = read_head(mirror, branch)
    if found == commit:
        return
    if found != replacing:
        raise AttemptError(
            ErrorKind.HEAD_MOVED,
            f"{branch} is now {f'at {found}' if found else 'deleted'} on the remote, and was left "
            f"so. The verified commit is {commit}.",
        )
    said = without_credentials(f"{pushed.text}\n{pushed.errors}".strip())
    if "rejected]" in pushed.text:
        raise AttemptError(ErrorKind.PUSH_REJECTED, f"The remote declined {branch}: {said}")
    raise AttemptError(ErrorKind.PUSH_UNCONFIRMED, f"{branch} is not at {commit} after: {said}")


def _list_remote(mirror: Mirror, option: str = "--symref") -> RemoteRefs:
    with reaching(mirror):
        listing = mirror.git("ls-remote", option, "--", mirror.url, timeout=LISTING_TIMEOUT).text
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


def _fetched_refs(mirror: Mirror) -> dict[str, str]:
    listing = mirror.git("for-each-ref", "--format=%(refname) %(objectname)", TRACKING, TAGS).text
    return dict(line.split(" ") for line in listing.split("\n") if line)


@contextmanager
def reaching(mirror: Mirror, refusal: ErrorKind = ErrorKind.REMOTE_REFUSED) -> Iterator[None]:
    """Turns git's failure to reach a remote into a refusal or an outage."""
    try:
        yield
    except GitError as error:
        if HOST_FAULTS.search(error.detail):
            raise
        refused = REFUSALS.search(error.detail)
        kind = refusal if refused else ErrorKind.REMOTE_UNREACHABLE
        raise AttemptError(kind, f"{without_credentials(mirror.url)}: {error.detail}") from error
