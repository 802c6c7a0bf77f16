"""This module defines the request that the admin's program reads, and the answer that it prints."""

import msgspec


class Create(msgspec.Struct, tag=True):
    """Asks for a role, and for a database that it owns."""

    admin_url_file: str
    name: str  # Of both the role and the database.
    password: str


class Drop(msgspec.Struct, tag=True):
    """Asks that a role and all that it owns be dropped, if it exists."""

    admin_url_file: str
    name: str


class Find(msgspec.Struct, tag=True):
    """Asks for the names of the roles that one home has made."""

    admin_url_file: str
    prefix: str


Request = Create | Drop | Find


class Access(msgspec.Struct):
    """Says how a job reaches its new database."""

    url: str
    paths: list[str]  # What a client must see in order to use the URL.
    admin_password: str  # For the redactor.
    admin_is_open: bool  # The server let the admin in with no password or certificate.


class Answer(msgspec.Struct):
    """Holds an error, or else whatever the request asked for."""

    error: str | None = None
    access: Access | None = None
    names: list[str] = []
