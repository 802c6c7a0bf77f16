"""This program reads one request on stdin, carries it out as the admin, and prints the answer."""

import sys

import msgspec

from executor.phases.database.messages import Answer, Request


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    try:
        from executor.phases.database.admin import serve
    except ImportError as error:
        from executor.config.extras import install_command

        remedy = f"Run: {install_command('postgres')}"
        answer = Answer(error=f"psycopg cannot be imported ({error}). {remedy}")
    else:
        answer = serve(request)
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main()
