"""The databases of attempts that ended while their server could not be reached."""

from executor.attempt import job_database
from executor.supervisor.housekeeping.round import Round


def databases(round: Round) -> None:
    if not round.home.host_id.exists():  # No supervisor has run here.
        return
    repos = round.settings.repos.values()
    for admin_url_file in sorted({repo.database.admin_url_file for repo in repos if repo.database}):
        with round.noting_errors():
            _on_server(round, admin_url_file)


def _on_server(round: Round, admin_url_file: str) -> None:
    found = job_database.attempts_with_one(admin_url_file, round.home)
    for attempt in sorted(set(found) - round.running()):
        with round.noting_errors():
            if not round.dry_run:
                job_database.drop(admin_url_file, round.home, attempt)
            round.count("databases", 1)
