"""Reading the admin's URL, and making a job's from it."""

from pathlib import Path
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from executor.attempt.database_admin.messages import Access
from executor.model.errors import InputError

SHARED_WITH_JOBS = ("sslmode", "sslrootcert")
MALFORMED = (
    "It must hold one URL, as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or % "
    "in the password percent-encoded."
)


def read_admin_url(file: str) -> str:
    """A parser's complaint quotes the URL, so none is passed on."""
    try:
        url = Path(file).read_text().strip()
        parts = conninfo_to_dict(url)
    except OSError as error:
        raise InputError(f"{error.strerror}. Save the admin's URL there.") from None
    except (psycopg.Error, ValueError):
        raise InputError(MALFORMED) from None
    # A bare @ or / would move the rest of a password into these, which errors do quote.
    spilled = any("@" in str(parts.get(key)) for key in ("host", "port", "dbname"))
    if spilled or "\n" in url or not url.startswith(("postgresql://", "postgres://")):
        raise InputError(MALFORMED)
    return url


def job_access(admin: psycopg.Connection, admin_url: str, name: str, password: str) -> Access:
    """It names the very server that the admin reached, of however many the URL lists."""
    given, host, port = conninfo_to_dict(admin_url), admin.info.host, admin.info.port
    used = admin.info.get_parameters() | given
    query = {key: str(used[key]) for key in SHARED_WITH_JOBS if key in used}
    if "hostaddr" in given:
        query["hostaddr"] = admin.info.hostaddr
    if host.startswith(("/", "@")):
        address, query = "", query | {"host": host, "port": str(port)}
    else:
        address = f"[{quote(host, safe=':')}]:{port}" if ":" in host else f"{host}:{port}"
    url = f"postgresql://{name}:{password}@{address}/{name}?{urlencode(query, quote_via=quote)}"
    return Access(
        url=url.removesuffix("?"),
        paths=[path for path in (host, query.get("sslrootcert", "")) if path.startswith("/")],
        admin_password=admin.info.password,
        admin_is_open=not (admin.pgconn.used_password or "sslcert" in given),
    )
