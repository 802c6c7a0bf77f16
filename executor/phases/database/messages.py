"""One request on its stdin, one answer on its stdout."""

import msgspec


class Create(msgspec.Struct, tag=True):
    admin_url_file: str
    name: str  # Of both the role and the database.
    password: str


class Drop(msgspec.Struct, tag=True):
    admin_url_file: str
    name: str


class Find(msgspec.Struct, tag=True):
    admin_url_file: str
    prefix: str


Request = Create | Drop | Find


class Access(msgspec.Struct):
    url: str
    paths: list[str]  # What a client must see in order to use the URL.
    admin_password: str  # For the redactor.
    admin_is_open: bool


class Answer(msgspec.Struct):
    error: str | None = None
    access: Access | None = None
    names: list[str] = []
