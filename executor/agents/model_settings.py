"""This module reads the file in which a user tells an agent which service to ask."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from executor.agents.events import MALFORMED
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.secrets.files import read_secret

LARGEST = 2**22


def read_users_settings(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Returns the file's table, which is empty if there is no file.

    One that cannot be read stops the agent: to go on might use another account than it names.
    """
    try:
        text = read_secret(path, "The file", LARGEST)
        return dict(parse(text)) if text.strip() else {}
    except (InputError, *MALFORMED) as error:
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            return {}
        message = f"{path} may name the account to use, and cannot be read. Mend it. {error}"
        raise AttemptError(ErrorKind.NOT_LOGGED_IN, message) from error
