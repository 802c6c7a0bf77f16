"""Who counts as a writer in an organisation, on a real Gitea, with a token that is no admin's."""

from executor.config.home import Home
from executor.config.settings import RepoSettings
from executor.forge.gitea.adapter import connect
from executor.forge.gitea.writers import unseen_writers, writers_among
from tests.support.gitea import BOT, OUTSIDER, WRITER, shared_server


def test_a_team_s_writers_count_without_a_review_and_its_readers_never_do(tmp_path):
    server = shared_server()
    org, token = f"org{next(server.numbers)}", tmp_path / "token"
    server.api("POST", "/orgs", {"username": org})
    server.api("POST", f"/orgs/{org}/repos", {"name": "app", "private": True})

    def add_team(name, permission, *members):
        units = dict.fromkeys(["repo.code", "repo.issues", "repo.pulls"], permission)
        team = {"name": name, "units_map": units, "includes_all_repositories": True}
        id = server.api("POST", f"/orgs/{org}/teams", team)["id"]
        for member in members:
            server.api("PUT", f"/teams/{id}/members/{member}")

    def seen_with(*scopes):
        token.write_text(server.new_token(BOT, "write:repository", "read:issue", *scopes))
        url = f"{server.url}/{org}/app.git"
        repo = RepoSettings(url=url, forge="gitea", forge_token_file=str(token))
        forge = connect(repo, Home(tmp_path))
        gaps = unseen_writers(forge.api, forge.address, forge.api.get(""))
        writers = writers_among(forge.api, forge.address, {WRITER, OUTSIDER}, set())
        return writers, any("devs" in gap.text for gap in gaps)

    add_team("devs", "write", BOT, WRITER)
    assert seen_with() == ({WRITER}, False)
    add_team("guests", "read", OUTSIDER)
    assert seen_with() == (set(), True)
    assert seen_with("read:organization") == ({WRITER}, False)
