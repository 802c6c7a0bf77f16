"""This module tells a command's options from its operands, in the manner of getopt."""


class Arguments:
    """Holds a command's options, as (name, value), and its operands."""

    def __init__(self, words: list[str], valued: str = "", *, mixed: bool = True) -> None:
        """`valued` lists the options that take a value. Without `mixed`, options come first."""
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        self._valued = valued.split()
        self._rest = iter(words)
        for word in self._rest:
            if word == "--":
                break
            if word.startswith("--"):
                self._read_long(word)
            elif word.startswith("-"):
                self._read_short(word)
            else:
                self.operands.append(word)
                if not mixed:
                    break
        self.operands += self._rest

    def values(self, names: str) -> list[str]:
        """Returns the value of each use of these options, or empty text if it takes none."""
        return [value for name, value in self.options if name in names.split()]

    def has(self, names: str) -> bool:
        """Says whether any of these options, separated by spaces, was given."""
        return bool(self.values(names))

    def _read_long(self, word: str) -> None:
        name, equals, value = word.partition("=")
        if name in self._valued and not equals:
            value = next(self._rest, "")
        self.options.append((name, value))

    def _read_short(self, word: str) -> None:
        for end, letter in enumerate(word[1:], 2):
            if (name := f"-{letter}") in self._valued:
                self.options.append((name, word[end:] or next(self._rest, "")))
                return
            self.options.append((name, ""))
