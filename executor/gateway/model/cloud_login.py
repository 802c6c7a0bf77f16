"""This program prints the user's login to `aws` or `google` as JSON, by that cloud's own library.

The library knows every place where a login may be: profiles, single sign-on, roles and the rest.
"""

import json
import sys
from importlib import import_module

from executor.config.extras import install_command


def aws() -> dict[str, str]:
    """Returns the key, the secret and any session token."""
    if not (found := import_module("botocore.session").get_session().get_credentials()):
        raise LookupError("no AWS credentials were found.")
    key, secret, token, *_ = found.get_frozen_credentials()
    return {"key": key, "secret": secret} | ({"token": token} if token else {})


def google() -> dict[str, str]:
    """Returns the headers for a request."""
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    credentials, _ = import_module("google.auth").default(scopes=scopes)
    credentials.refresh(import_module("google.auth.transport.requests").Request())
    headers: dict[str, str] = {}
    credentials.apply(headers)
    return headers


if __name__ == "__main__":
    fetch, extra = {"aws": (aws, "bedrock"), "google": (google, "vertex")}[sys.argv[1]]
    try:
        print(json.dumps(fetch()))
    except ImportError as error:
        sys.exit(f"{error}. Install it with `{install_command(extra)}`.")
    except Exception as error:
        sys.exit(str(error))
