"""This module makes the commits that get published, with the configured author and signature."""

import os
import re
import socket
from dataclasses import dataclass

from executor.config.settings import RepoSettings
from executor.model.pull_text import without_ci_skips
from executor.workspace.git import Git
from executor.workspace.mirror import Mirror

JOB_TRAILER, RECURRING_TRAILER = "Executor-Job", "Executor-Recurring"
SIGN_OFF = "Signed-off-by"
# Whether a sandboxed worker wrote the commit. A worker may write either line, so "yes" wins.
SANDBOXED = {True: "Executor-Sandboxed: yes", False: "Executor-Sandboxed: no"}
COMMIT_FIELDS = ("%H", "%T", "%P", "%an <%ae>", "%cn <%ce>", "%aI", "%B")


@dataclass(frozen=True)
class Author:
    name: str
    email: str
    signing_key: str | None = None
    signs_off: bool = False

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>"

    def writing(self, git: Git) -> Git:
        """Returns a git that commits as this author."""
        return git.using(
            GIT_AUTHOR_NAME=self.name,
            GIT_AUTHOR_EMAIL=self.email,
            GIT_COMMITTER_NAME=self.name,
            GIT_COMMITTER_EMAIL=self.email,
        )


EXECUTOR = Author("executor", f"executor@{socket.gethostname()}")


def configured_author(mirror: Mirror, repo: RepoSettings) -> Author:
    """Returns the repository's `author`, else the user's git identity, else the executor's."""
    if repo.author:
        name, _, email = repo.author.rstrip("> ").partition("<")
        return Author(name.strip(), email.strip(), repo.signing_key, repo.sign_off)
    found = mirror.git("config", "-z", "--get-regexp", r"^user\.(name|email)$", ok=(0, 1)).fields
    user = dict(entry.partition("\n")[::2] for entry in found)
    name, email = user.get("user.name") or EXECUTOR.name, user.get("user.email") or EXECUTOR.email
    return Author(name, email, repo.signing_key, repo.sign_off)


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    parents: list[str]
    author: str
    committer: str
    date: str
    message: str

    @property
    def sandboxed(self) -> bool | None:
        """Says whether a sandboxed worker wrote it, or returns None if no trailer says."""
        lines = self.message.split("\n")
        return next((answer for answer, line in SANDBOXED.items() if line in lines), None)

    def is_made_for(self, recurring: str) -> bool:
        """Says whether a recurring job made it.

        The trailer names the tree, so amending voids it.
        """
        return _trailer(recurring, self.tree) in self.message.split("\n")


def list_commits(mirror: Mirror, *revisions: str) -> list[Commit]:
    """Lists the commits that `git log` selects, parents first."""
    layout = f"--format={'%x00'.join(COMMIT_FIELDS)}"
    fields = mirror.git("log", "-z", "--reverse", "--topo-order", layout, *revisions, "--").fields
    rows = (
        fields[at : at + len(COMMIT_FIELDS)] for at in range(0, len(fields), len(COMMIT_FIELDS))
    )
    return [Commit(id, tree, parents.split(), *rest) for id, tree, parents, *rest in rows]


@dataclass(frozen=True)
class Committer:
    """Makes commits in the mirror as one author."""

    mirror: Mirror
    author: Author
    recurring: str | None = None
    sandboxed: bool = False  # Marks every commit as a sandboxed worker's.

    def adopt(self, head: str) -> str:
        """Rewrites the unpushed commits up to `head` that lack our author, signature or marks."""
        rewritten: dict[str, str] = {}
        for commit in list_commits(self.mirror, head, "--not", "--remotes"):
            parents = [rewritten.get(parent, parent) for parent in commit.parents]
            message = without_ci_skips(commit.message)  # A worker cannot excuse its work from CI.
            if (parents, message) != (commit.parents, commit.message) or not self._is_ours(commit):
                rewritten[commit.id] = self.commit(commit.tree, parents, message, commit.date)
        return rewritten.get(head, head)

    def commit(self, tree: str, parents: list[str], message: str, date: str | None = None) -> str:
        git = self.author.writing(self.mirror.git)
        if date:
            git = git.using(GIT_AUTHOR_DATE=date)
        if self.recurring:
            message = _with_trailer(message, _trailer(self.recurring, tree))
        if self._lacks_sign_off(message):
            message = _with_trailer(message, f"{SIGN_OFF}: {self.author}")
        return self._write(git, tree, parents, message)

    def commit_for_job(self, tree: str, parents: list[str], message: str) -> str:
        """Makes a commit whose message names a job. It always says whether that was sandboxed."""
        return self.commit(tree, parents, _with_trailer(message, SANDBOXED[self.sandboxed]))

    def replay(self, commit: Commit, tree: str, parent: str) -> str:
        """Copies a commit onto a new parent, keeping its author, date, message and series."""
        name, _, email = commit.author.removesuffix(">").rpartition(" <")
        git = self.author.writing(self.mirror.git).using(
            GIT_AUTHOR_NAME=name or email or self.author.name,
            GIT_AUTHOR_EMAIL=email,
            GIT_AUTHOR_DATE=commit.date,
        )
        trailer = rf"(?m)^({RECURRING_TRAILER}: .+ ){commit.tree}$"
        return self._write(git, tree, [parent], re.sub(trailer, rf"\g<1>{tree}", commit.message))

    def _write(self, git: Git, tree: str, parents: list[str], message: str) -> str:
        key = self.author.signing_key
        if self.sandboxed and SANDBOXED[True] not in message.split("\n"):
            message = _with_trailer(message, SANDBOXED[True])
        commit = git(
            *("commit-tree", tree, *(word for parent in parents for word in ("-p", parent))),
            f"--gpg-sign={key}" if key else "--no-gpg-sign",
            config={"gpg.format": "ssh" if key and key.startswith("/") else "openpgp"},
            stdin=os.fsencode(message),
        ).text
        self.mirror.note_commit(commit, tree, parents)
        return commit

    def _lacks_sign_off(self, message: str) -> bool:
        return self.author.signs_off and f"{SIGN_OFF}: {self.author}" not in message.split("\n")

    def _is_ours(self, commit: Commit) -> bool:
        if self.author.signing_key or (self.recurring and not commit.is_made_for(self.recurring)):
            return False
        if (self.sandboxed and not commit.sandboxed) or self._lacks_sign_off(commit.message):
            return False
        return commit.author == commit.committer == str(self.author)


def _trailer(recurring: str, tree: str) -> str:
    return f"{RECURRING_TRAILER}: {recurring} {tree}"


def _with_trailer(message: str, trailer: str) -> str:
    body = message.rstrip("\n")
    ends_in_trailers = re.search(r"\n\n([\w-]+: .*\n?)+\Z", body)
    return body + ("\n" if ends_in_trailers else "\n\n") + trailer + "\n"
