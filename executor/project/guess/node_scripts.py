"""This module follows the scripts of a `package.json` through the other scripts that they call."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import filter as matching
from typing import Any

from executor.project.guess.project import table
from executor.project.guess.shell import Command, commands, fault, run_once

MANAGERS = ("npm", "pnpm", "yarn", "bun")
SEQUENCERS = ("run-s", "run-p", "npm-run-all", "npm-run-all2", "concurrently")
# These hand a script on to the packages of a workspace.
DELEGATES = re.compile(
    r"turbo|lerna|nx|workspaces?|-r|-F|-w|-C|--(recursive|filter|workspaces?|prefix|cwd)(=.*)?"
)


class Scripts:
    """Holds one package's scripts, without any that does nothing but print or exit."""

    def __init__(self, manifest: dict[str, Any], members: Iterable["Scripts"] = ()) -> None:
        self._members = list(members)  # The packages of its workspace.
        self._declared = table(manifest, "scripts")
        self._texts = {
            name: text
            for name, text in self._declared.items()
            if isinstance(text, str)
            and any(c.words[:1] not in (["echo"], ["exit"], ["true"]) for c in commands(text))
        }

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def declares(self, name: str) -> bool:
        """Says whether there is such a script, even one that only fails."""
        return name in self._declared

    def called_by(self, command: Command) -> list[str]:
        """Lists the scripts that a command runs by name."""
        for program in (*SEQUENCERS, *MANAGERS):
            if (arguments := command.after(program)) is None:
                continue
            words = [word for word in arguments if not word.startswith("-")]
            if program in SEQUENCERS:
                globs = (re.sub(r"^(p?npm|yarn|bun):|^\w+ (run )?", "", word) for word in words)
                return [name for glob in globs for name in matching(self._texts, glob)]
            words = words[1:] if words[:1] in (["run"], ["run-script"]) else words
            return [name for name in words[:1] if name in self]
        return []

    def reached(self, *names: str) -> list[str]:
        """Lists these scripts, their `pre` and `post` scripts, and all that those call."""
        found, waiting = [], list(names)
        while waiting:
            if (name := waiting.pop(0)) in self and name not in found:
                found.append(name)
                waiting += [f"pre{name}", f"post{name}"]
                waiting += [n for c in commands(self._texts[name]) for n in self.called_by(c)]
        return found

    def text(self, name: str) -> str:
        """Returns all that a script runs, in this package and in those of its workspace."""
        own = "\n".join(self._texts[each] for each in self.reached(name))
        return "\n".join([own, *self._handed_on(own)])

    def _handed_on(self, script: str) -> Iterator[str]:
        for command in commands(script):
            if any(map(DELEGATES.fullmatch, command.words)) or command.folder != ".":
                yield from (each.text(word) for each in self._members for word in command.words)

    def fault(self, name: str) -> str | None:
        """Says why a script cannot be a check."""
        return fault(self.text(name))

    def harmless_steps(self, name: str, seen: tuple[str, ...] = ()) -> Iterator[str]:
        """Yields the steps of a script that rewrite nothing, each made to run once."""
        if name in seen:
            return
        for script in (f"pre{name}", name, f"post{name}"):
            for step in filter(None, map(str.strip, self._texts.get(script, "").split("&&"))):
                called = [n for command in commands(step) for n in self.called_by(command)]
                if any(map(self.fault, called)):
                    for inner in called:
                        yield from self.harmless_steps(inner, (*seen, name))
                elif not fault("\n".join([once := run_once(step), *self._handed_on(step)])):
                    yield once
