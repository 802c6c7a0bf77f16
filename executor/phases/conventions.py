"""This module reads how a repository likes its commits and pull requests, from the base alone."""

import re

from executor.model.job import Job
from executor.model.pull_text import shortened, subject_of
from executor.model.titles import in_convention
from executor.phases.repository import Branch

EXAMPLES, MOST_PATHS = 50, 50
NEARBY_DEPTH = 2000  # A search for commits to a new file would otherwise read all of history.
TEMPLATE_FOLDERS = (".gitea/", ".github/", "", "docs/")
TEMPLATE = re.compile(r"(?i)pull_request_template(\.md|\.txt)?")
FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


def titled(branch: Branch, job: Job, head: str, tree: str) -> tuple[str, str]:
    """Returns the subject and the body that describe a job's work: `head`, and then `tree`."""
    mirror, base = branch.mirror, branch.base_head
    subject, rest = subject_of(job)
    paths = mirror.changed_paths(mirror.merge_base(base, head) or base, tree)

    def subjects(*selection: str) -> list[str]:
        git = mirror.git.using(GIT_LITERAL_PATHSPECS="1")
        options = ("--no-merges", "--no-show-signature", "--format=%s", f"-{EXAMPLES}")
        return git("log", "-z", *options, *selection).fields

    def nearby() -> list[str]:
        floor = mirror.resolve(f"{base}~{NEARBY_DEPTH}")
        places = {path.rpartition("/")[0] or path for path in paths[:MOST_PATHS]}
        return subjects(f"{floor}..{base}" if floor else base, "--", *sorted(places))

    own = [] if head == base else subjects(head, f"^{base}", "--")
    title = in_convention(subject, paths, subjects(base, "--"), nearby, own)
    if shortened(title) != title:
        rest = "\n\n".join(filter(None, [subject, rest]))
    return shortened(title), rest


def pull_template(branch: Branch) -> str:
    """Returns the repository's template for a pull request, which is empty where it has none."""
    folders = (folder or "." for folder in TEMPLATE_FOLDERS)
    names = branch.mirror.git("ls-tree", "-z", "--name-only", branch.base_head, *folders).fields
    for folder in TEMPLATE_FOLDERS:
        for name in names:
            if name.startswith(folder) and TEMPLATE.fullmatch(name.removeprefix(folder)):
                content = branch.mirror.read_file(branch.base_head, name) or b""
                text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
                if text := FRONT_MATTER.sub("", text.replace("\0", "")).strip():
                    return text
    return ""
