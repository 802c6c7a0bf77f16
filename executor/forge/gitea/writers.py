"""This module works out who may write to a repository, which Gitea tells only administrators."""

from executor.forge.address import Address, segment
from executor.forge.api import Api
from executor.forge.protocol import Gap
from executor.forge.rest import Json

WRITING = ("write", "admin", "owner")
REFUSALS = (403, 404)
OWNED_BY_PERSON = 405  # The answer to a request for such a repository's teams.


def writers_among(api: Api, address: Address, people: set[str], official: set[str]) -> set[str]:
    """Returns the people who may write. `official` have a review that Gitea marks so."""
    writers, unknown = set(), set()
    for person in people:
        reply = api.send("GET", f"/collaborators/{segment(person)}/permission", allow=REFUSALS)
        if reply.status == 403:
            unknown.add(person)
        elif reply.ok and reply.json()["permission"] in WRITING:
            writers.add(person)
    return writers | (unknown and unknown & _evident_writers(api, address, official))


def unseen_writers(api: Api, address: Address, repository: Json) -> list[Gap]:
    """Names the teams whose members the token cannot tell from readers."""
    teams = None if repository["permissions"]["admin"] else _teams(api)
    if not teams or all(map(_writes, teams)):
        return []
    hidden = [each["name"] for each in teams if _writes(each) and not _members(api, address, each)]
    text = (
        f"The token cannot see who is in {', '.join(hidden)}, so their `/executor merge` counts "
        "only once they have reviewed. Give it read:organization, and add its user to the team."
    )
    return [Gap(text, False)] if hidden else []


def _evident_writers(api: Api, address: Address, official: set[str]) -> set[str]:
    """Returns those whom the token can see to be writers.

    A repository can assign its writers, and the members of teams that do less. Where it has such a
    team, a person must also be seen in one that writes, or have an official review.
    """
    assignable = {user["login"] for user in api.get("/assignees")}
    teams = _teams(api)
    if teams is not None and all(map(_writes, teams)):
        return assignable
    members = (_members(api, address, team) for team in teams or [] if _writes(team))
    return assignable & official.union(*members)


def _teams(api: Api) -> list[Json] | None:
    """Lists the teams that have the repository, or returns None if the token may not."""
    reply = api.send("GET", "/teams", allow=(*REFUSALS, OWNED_BY_PERSON))
    if reply.status == OWNED_BY_PERSON:
        return []
    return list(reply.json()) if reply.ok else None


def _writes(team: Json) -> bool:
    return (team["units_map"] or {}).get("repo.code") in WRITING


def _members(api: Api, address: Address, team: Json) -> set[str]:
    """Lists a team's members. Gitea shows them only to one of them, with `read:organization`."""
    url = f"{address.site}/api/v1/teams/{team['id']}/members"
    return {user["login"] for user in api.pages(url, {"limit": 50}, allow=REFUSALS)}
