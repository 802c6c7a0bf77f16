"""This module runs git under an attempt's scope, so that it too can be timed out and cancelled."""

import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace
from executor.process.child import Child, Command, Sink
from executor.process.clock import NEVER, now
from executor.process.scope import Scope
from executor.sandbox.bwrap import Sandbox

# Whoever started the supervisor may have been inside a repository, as a hook is.
REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|OBJECT_DIRECTORY|QUARANTINE_PATH"
    r"|ALTERNATE_OBJECT_DIRECTORIES|SHALLOW_FILE|GRAFT_FILE|\w+_PATHSPECS|(AUTHOR|COMMITTER)_\w+)"
)
ALWAYS = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
NO_PROMPTS = {"SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|[Oo]ut of diskspace")
# Git dies of SIGPIPE, signal 13, where the remote hangs up. Any other signal came from this host.
HOST_FAULTS = re.compile(rf"{NO_ROOM.pattern}|couldn't write|exit status -(?!13\b)\d+")
# Git may say these and still exit 0, with an answer such as "there is no such file".
DAMAGE = re.compile(
    r"(?m)^(?:error|fatal|warning): (?:object file .* is empty|corrupt loose object|inflate: "
    r"|(?:loose|packed) object \w+ \(stored in .*\) is corrupt"
    r"|ignoring broken ref|unable to unpack|packfile .* (?:does not match|is far too|is not a)"
    r"|index file .* is too small)"
)
PROGRESS = re.compile(r"[^\r\n]*\r(?!\n)|^.*, done\.[ \t]*\n|^ [ *+t-] .* -> .*\n", re.MULTILINE)
OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


def host_environment() -> dict[str, str]:
    """Returns an environment with the user's git configuration and credentials, and no prompts."""
    inherited = {k: v for k, v in os.environ.items() if not REPOSITORY_VARIABLES.fullmatch(k)}
    # Git would fall back on SSH_ASKPASS, which is a desktop's password dialog.
    return {"GIT_ASKPASS": ""} | inherited | ALWAYS | NO_PROMPTS


def bare_environment() -> dict[str, str]:
    """Returns an environment with none of the host's configuration, so all hosts act alike."""
    # Git runs its filters from inside the tree, where a relative folder would be the worker's.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    return ALWAYS | {"PATH": path, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}


def without_credentials(text: str) -> str:
    return URL_CREDENTIALS.sub("", text)


class GitError(AttemptError):
    def __init__(self, subcommand: str, detail: str) -> None:
        self.subcommand = subcommand
        self.detail = without_credentials(detail.strip())
        super().__init__(ErrorKind.HOST_FAULT, f"git {subcommand} failed: {self.detail}")


class GitTimeout(GitError):
    """Says that git was ended because it took too long, or fell silent."""


def lacks_room(error: BaseException) -> bool:
    """Says whether an error, ours or git's, comes from a full disk."""
    return bool(NO_ROOM.search(str(error)))


@dataclass(frozen=True)
class Output:
    code: int
    data: bytes
    errors: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.data).rstrip("\n")

    @property
    def fields(self) -> list[str]:
        """Splits the output of a command that was given `-z`."""
        return os.fsdecode(self.data).split("\0")[:-1]


@dataclass(frozen=True)
class Git:
    """Runs git commands in one folder and environment, and in a sandbox if it has one."""

    scope: Scope
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    pass_fds: Sequence[int] = ()
    sandbox: Callable[[], Sandbox] | None = None
    until: float = NEVER  # No command runs past this time.
    # Told of each failure that damaged files may explain, with git's words.
    on_trouble: Callable[[str], object] | None = None

    def using(self, **env: str | Path) -> "Git":
        """Returns a git with these further variables."""
        return replace(self, env={**self.env, **{k: str(v) for k, v in env.items()}})

    def reporting_to(self, on_trouble: Callable[[str], object] | None) -> "Git":
        """Returns a git that tells someone else of its trouble, or nobody."""
        return replace(self, on_trouble=on_trouble)

    def borrowing(self, *folders: Path) -> "Git":
        """Returns a git that reads these object folders too, in this order."""
        quoted = (str(f).replace("\\", "\\\\").replace('"', '\\"') for f in folders if f.is_dir())
        return self.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(f'"{f}"' for f in quoted))

    def __call__(
        self,
        *args: str,
        stdin: bytes | Path = b"",
        stdout: Sink | None = None,
        config: Mapping[str, str] = {},
        ok: Container[int] = (0,),
        timeout: float = NEVER,
        silence: float = NEVER,
    ) -> Output:
        """Runs one command. Raises `GitError` unless its exit status is in `ok`.

        It is ended after `timeout` seconds, or once it has printed nothing for `silence`.
        """
        wrapper = self.sandbox().argv(self.cwd) if self.sandbox else []
        command = Command(
            argv=[
                *wrapper,
                "git",
                *(w for k, v in config.items() for w in ("-c", f"{k}={v}")),
                *args,
            ],
            cwd=self.cwd,
            env=self.env,
            stdin=stdin if isinstance(stdin, Path) else None,
            pass_fds=self.pass_fds,
        )
        data, errors = bytearray(), bytearray()
        with Child(self.scope, command, stdout or data.extend, errors.extend) as child:
            if isinstance(stdin, bytes):
                child.send(stdin)
                child.close_stdin()
            timeout = min(timeout, self.until - now())
            self._wait(child, now() + timeout, silence, lambda: len(data) + len(errors))
        if child.timed_out:
            raise GitTimeout(args[0], f"no answer within {min(timeout, silence):g}s")
        complaint = errors.decode(errors="replace")
        if silence != NEVER:
            complaint = PROGRESS.sub("", complaint)
        if child.exit_code is None or child.exit_code not in ok or child.termination.requested:
            self.scope.raise_if_interrupted()
            if child.exit_code and child.exit_code < 0:
                complaint += f"exit status {child.exit_code}"
            if self.on_trouble and complaint and not HOST_FAULTS.search(complaint):
                self.on_trouble(complaint)
            raise GitError(args[0], complaint or f"exit status {child.exit_code}")
        if self.on_trouble and DAMAGE.search(complaint):
            self.on_trouble(complaint)
        return Output(child.exit_code, bytes(data), complaint)

    def _wait(self, child: Child, until: float, silence: float, printed: Callable[[], int]) -> None:
        if silence != NEVER:
            heard, give_up = printed(), min(until, now() + silence)
            while child.exit_code is None and now() < give_up and not self.scope.interrupted:
                self.scope.wait(give_up)
                if printed() != heard:
                    heard, give_up = printed(), min(until, now() + silence)
            until = give_up
        child.wait(until)
