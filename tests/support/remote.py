import os
import subprocess
from pathlib import Path

PERSON = {
    "GIT_AUTHOR_NAME": "Test author",
    "GIT_AUTHOR_EMAIL": "author@example.invalid",
    "GIT_COMMITTER_NAME": "Test author",
    "GIT_COMMITTER_EMAIL": "author@example.invalid",
}


def git(folder, *args, check=True):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **PERSON}
    done = subprocess.run(["git", "-C", folder, *args], env=env, capture_output=True)
    assert done.returncode == 0 or not check, done.stderr
    return os.fsdecode(done.stdout).rstrip("\n")


def filled_login(variables, url):
    """Gives the login that git would use for a URL. It makes no request."""
    env = {"PATH": os.environ["PATH"], "GIT_TERMINAL_PROMPT": "0", **variables}
    argv, asked = ["git", "credential", "fill"], f"url={url}\n"
    done = subprocess.run(argv, env=env, input=asked, capture_output=True, text=True)
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


class Remote:
    """A bare repository, and a person's clone from which to push to it."""

    def __init__(self, folder: Path, files=None):
        folder.mkdir(parents=True)
        self.path, self.clone = folder / "remote.git", folder / "clone"
        self.url = str(self.path)
        git(folder, "init", "-q", "--bare", "-b", "main", self.path)
        git(folder, "init", "-q", "-b", "main", self.clone)
        self.commit(files or {"README": "hello\n"})

    def commit(self, files, branch="main", message="Change files"):
        """Push a commit onto the branch, or onto a new one from main. None deletes a file."""
        if start := self.head(branch) or self.head("main"):
            git(self.clone, "fetch", "-q", self.url, start)
            git(self.clone, "checkout", "-q", "-f", "--detach", start)
        for name, content in files.items():
            path = self.clone / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        git(self.clone, "add", "-A", "-f")
        git(self.clone, "commit", "-q", "--allow-empty", "-m", message)
        git(self.clone, "push", "-q", self.url, f"HEAD:refs/heads/{branch}")
        return self.head(branch)

    def git(self, *args, check=True):
        return git(self.path, *args, check=check)

    def head(self, branch):
        return self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}", check=False) or None

    def read(self, branch, name):
        return self.git("show", f"{branch}:{name}")

    def files(self, branch):
        return set(self.git("ls-tree", "-r", "-z", "--name-only", branch).split("\0")[:-1])

    def changed(self, branch, base="main"):
        return set(self.git("diff", "-z", "--name-only", f"{base}...{branch}").split("\0")[:-1])

    def hook(self, name, script):
        path = self.path / "hooks" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
