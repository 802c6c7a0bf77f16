"""`executor` is the host's command. It sets a host up, and runs its supervisor or server."""

import sys


def main() -> None:
    """Runs the command that the command line names."""
    words = sys.argv[1:]
    while words and words[0].startswith("-"):
        words = words[2:] if words[0] in ("--config", "--home") else words[1:]
    # A rehearsal needs its descriptor, which a child would close, and it forks no job.
    if words[:1] == ["run"] and not words[-1].startswith("--rehearse="):
        from executor.cli.host.start import start

        sys.exit(start())
    from executor.cli.host.commands import group

    group()
