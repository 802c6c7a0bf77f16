"""This module fills a worktree's submodules from mirrors of their own, and checks new gitlinks."""

from collections.abc import Collection
from dataclasses import dataclass, field

from executor.model.errors import AttemptError, ErrorKind
from executor.workspace import features, lfs
from executor.workspace.commits import Author, list_commits
from executor.workspace.git import without_credentials
from executor.workspace.gitmodules import Declaration, admitted_url, declared_at, gitlinks_at
from executor.workspace.mirror import Mirror
from executor.workspace.remote import SERVED, RemoteRefs, fetch, fetch_commit
from executor.workspace.worktree import gitdir
from executor.workspace.worktree.snapshot import EDITS_MESSAGE
from executor.workspace.worktree.tree import Worktree

DEEPEST = 10  # A repository can be its own submodule.


@dataclass(frozen=True)
class Submodules:
    """Handles the submodules of one attempt, which fetches each of their remotes once."""

    author: Author
    _fetched: dict[str, RemoteRefs] = field(default_factory=dict)

    def populate(self, worktree: Worktree, base: str, keep: list[str], depth: int = 0) -> None:
        """Fills each submodule. One that the work broke is left empty, for its worker to mend."""
        mirror = worktree.mirror
        if not mirror.modules.exists():
            return
        modules, trusted = declared_at(mirror, worktree.commit), declared_at(mirror, base)
        published = gitlinks_at(mirror, base)
        for path, commit in gitlinks_at(mirror, worktree.commit).items():
            if not (module := modules.get(path)) or module.update == "none":
                continue
            try:
                own = _mirror_of(mirror, module, trusted.values())
                if depth >= DEEPEST or not self._obtain(own, commit):
                    raise _unfetchable(path, commit, own)
            except AttemptError as error:
                is_the_bases = (commit, module) == (published.get(path), trusted.get(path))
                if is_the_bases or error.kind not in (
                    ErrorKind.UNFETCHABLE,
                    ErrorKind.REMOTE_REFUSED,
                ):
                    raise
                continue
            gitdir.register(worktree.worker_git, module.name, without_credentials(own.url))
            inner_base = self._last_published(own, commit)
            inner, inner_keep = worktree.add_module(path, own), _within(path, keep)
            self._fill(inner, commit, inner_base, inner_keep)
            self.populate(inner, inner_base, inner_keep, depth + 1)

    def require_fetchable(self, mirror: Mirror, commit: str, base: str, fork: str) -> None:
        """Refuses a commit with a submodule, changed since `fork`, that a clone could not fetch."""
        links, old_links = gitlinks_at(mirror, commit), gitlinks_at(mirror, fork)
        modules, old_modules = declared_at(mirror, commit), declared_at(mirror, fork)
        trusted = declared_at(mirror, base).values()
        for path in sorted({*links, *modules}):
            link, module = links.get(path), modules.get(path)
            if (link, module) != (old_links.get(path), old_modules.get(path)):
                _require_on_remote(mirror, path, link, module, trusted)

    def _obtain(self, mirror: Mirror, commit: str) -> bool:
        if mirror.url not in self._fetched:
            self._fetched[mirror.url] = fetch(mirror)
        return mirror.is_whole and (mirror.has(commit) or fetch_commit(mirror, commit))

    def _last_published(self, mirror: Mirror, commit: str) -> str:
        """Returns the last commit that the remote has, since a checkpoint's gitlink may be a
        worker's.
        """
        own = list_commits(mirror, commit, "--not", "--remotes", "--tags", f"--glob={SERVED}")
        return own[0].parents[0] if own and own[0].parents else commit

    def _fill(self, worktree: Worktree, commit: str, base: str, keep: list[str]) -> None:
        mirror = worktree.mirror
        features.notice(mirror, commit)
        lfs.download(mirror, commit, base)
        refs = self._fetched[mirror.url].refs
        worktree.lend([commit], base, refs.values())
        worktree.fill(commit, keep)
        [tip] = list_commits(mirror, "-1", commit)
        head = tip.parents[0] if tip.message == EDITS_MESSAGE and commit != base else commit
        worktree.hand_over(head, None, refs, self.author)
        gitdir.fetch_from(worktree.worker_git, worktree.source)


def _mirror_of(parent: Mirror, module: Declaration, trusted: Collection[Declaration]) -> Mirror:
    """Returns a submodule's mirror. It has the forge's login only if the base names its URL.

    Otherwise a worker could have any repository fetched that the token can read.
    """
    mirror = parent.of_submodule(admitted_url(parent.url, module, trusted))
    if any(module.url == known.url for known in trusted):
        mirror.log_in(parent.login)
    return mirror


def _require_on_remote(
    parent: Mirror,
    path: str,
    commit: str | None,
    module: Declaration | None,
    trusted: Collection[Declaration],
) -> None:
    if not module:
        message = f"{path} is a gitlink, but .gitmodules does not say where to fetch it from."
        raise AttemptError(ErrorKind.UNFETCHABLE, message)
    mirror = _mirror_of(parent, module, trusted)
    if not commit:
        message = (
            f".gitmodules declares {path}, which is not a submodule in the commit. A new "
            "submodule with edits inside is saved as plain files, and cannot be published."
        )
        raise AttemptError(ErrorKind.UNFETCHABLE, message)
    try:
        served = fetch(mirror).refs and (_is_on_a_ref(mirror, commit) or _is_served(mirror, commit))
    except AttemptError as error:
        if error.kind is not ErrorKind.REMOTE_REFUSED:
            raise
        raise AttemptError(ErrorKind.UNFETCHABLE, f"{path}: {error.message}") from error
    if not served:
        raise _unfetchable(path, commit, mirror)


def _is_on_a_ref(mirror: Mirror, commit: str) -> bool:
    beyond = mirror.git("rev-list", "-1", commit, "--not", "--remotes", "--tags", ok=(0, 128))
    return not beyond.code and not beyond.text


def _is_served(mirror: Mirror, commit: str) -> bool:
    """Says whether the remote gives a commit out.

    Git does not ask for one that it has, such as a worker's, so that counts as not served.
    """
    if mirror.resolve(SERVED + commit):
        return True
    return not mirror.has(commit) and fetch_commit(mirror, commit)


def _unfetchable(path: str, commit: str, mirror: Mirror) -> AttemptError:
    return AttemptError(
        ErrorKind.UNFETCHABLE,
        f"The submodule {path} is at {commit}, which {without_credentials(mirror.url)} does not "
        "have. Edits and commits inside a submodule are saved, but cannot be published.",
    )


def _within(path: str, patterns: list[str]) -> list[str]:
    """Rewrites gitignore patterns as they read from inside a folder."""
    floating = [p for p in patterns if "/" not in p.rstrip("/") or p.startswith("**/")]
    anchored = (f"/{pattern.removeprefix('/')}" for pattern in patterns)
    return floating + [p.removeprefix(f"/{path}") for p in anchored if p.startswith(f"/{path}/")]
