"""This program is git's credential helper for a forge's host. `git_credentials` sets it up.

    USER file TOKEN_FILE ACTION
    USER app APP_ID KEY_FILE SITE OWNER NAME HOME ACTION

Git runs it for each connection that needs a login, so it imports as little as it can.
"""

import sys

from executor.model.errors import AttemptError, ErrorKind
from executor.secrets.files import read_forge_token


def main(user: str, kind: str, *rest: str) -> None:
    *source, action = rest
    asked = dict(line.rstrip("\n").partition("=")[::2] for line in sys.stdin)
    try:
        token = _of_app(action, asked, *source) if kind == "app" else read_forge_token(*source)
    except AttemptError as error:
        print(error.message, file=sys.stderr)
        # With no answer git reports a failed login. An outage must not be taken for that.
        if error.kind in (ErrorKind.FORGE_UNAVAILABLE, ErrorKind.FORGE_RATE_LIMITED):
            print("quit=1")
        return
    if action == "get":
        print(f"username={user}\npassword={token}")


def _of_app(action: str, asked: dict[str, str], *source: str) -> str:
    from pathlib import Path

    from executor.config.home import Home
    from executor.forge.address import Address
    from executor.forge.github.app import AppLogin

    app_id, key_file, *address, home = source
    login = AppLogin(app_id, key_file, Address(*address), Home(Path(home)))
    if action == "erase":
        login.discard(asked.get("password", ""))
    return login.token() if action == "get" else ""


if __name__ == "__main__":
    main(*sys.argv[1:])
