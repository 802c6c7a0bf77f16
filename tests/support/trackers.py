"""A repository on each tracker, the people who use its issues, and an agent to work on them."""

import itertools
import json
import random
import time
from contextlib import contextmanager

import requests

from executor.forge.protocol import OWN_MARK
from tests.support.gitea import BOT, OUTSIDER, GiteaRepo, shared_server
from tests.support.github import GitHubWorld
from tests.support.github_loopback import Answer, Loopback
from tests.support.waiting import until

LABEL = "executor"
POLICY = {".executor.toml": 'checks = [{ name = "whole", run = "! cat broken" }]\n'}
# It keeps each prompt in the repository, so that a test can see what reached it.
AGENT = r"""
task=$(cat)
say() { echo "$1" > "$EXECUTOR_RESULT_FILE"; }
case $task in
*"Change pull request"*)
    printf '%s\n' "$task" >> orders
    printf '%s\n' "$task" | sed -n 's/^rename it to //p' >> names
    say "{\"status\": \"done\", \"summary\": \"Renamed it in $PWD/names for @writer.\"}";;
*"half even"*) printf '%s\n' "$task" > "prompt-${EXECUTOR_BRANCH#*/}";;
*Unclear*) say '{"status": "blocked", "question": "Which way should it round?"}';;
*Impossible*) echo "A-LINE-OF-THE-LOG $PWD" > broken;;
*) printf '%s\n' "$task" > "prompt-${EXECUTOR_BRANCH#*/}";;
esac
"""


class Site:
    """What the tests do on either tracker. `by` is "writer" or "outsider"."""

    def tables(self, intake="", script=AGENT, agent="", **settings):
        """For `Host.configure`."""
        settings = self.settings | {"agent": "mine", "has_ci": False} | settings
        repo = "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items())
        return (
            f"[agents.mine]\nargv = {json.dumps(['sh', '-ec', script])}\n{agent}\n"
            f"[repos.app]\nfollow_interval = 0.2\n{repo}[repos.app.intake]\n{intake}\n"
        )

    def labelled_issue(self, title, body="", by="writer"):
        self.label(number := self.open_issue(title, body, by))
        return number

    def ours(self, number):
        """The texts of our comments, in the conversation and then in threads."""
        texts = (body for author, body in self.comments(number) if author != OUTSIDER)
        return [text for text in texts if text.startswith(OWN_MARK)]

    def said(self, number):
        """The text of our one comment."""
        [text] = self.ours(number)
        return text


class OnGitHub(Site):
    def __init__(self, world):
        self.world, self.settings, self.remote = world, world.settings, world.remote
        self.site, self.state = world.server.url, world.repository
        self.remote.commit(POLICY)
        self.state.labels.add(LABEL)
        self.comment, self.open_pull, self.close_pull = (
            world.comment,
            world.open_pull,
            world.close_pull,
        )

    def token_of_the_writer(self):
        return self.world.token_file("writer")

    def token_that_cannot_comment(self):
        self.state.withheld["issues"] = "read"
        return self.world.token_file("write", "fine-grained")

    def open_issue(self, title, body="", by="writer"):
        return self.world.open_issue(title, body, by=by)

    def url_of(self, number):
        return f"{self.state.url}/issues/{number}"

    def label(self, number, is_on=True, by="writer"):
        self.world.act("set_label", number, LABEL, is_on, by)

    def edit(self, number, title, body, by):
        self.world.act("edit_issue", number, title, body, by)

    def close(self, number):
        self.world.act("close_issue", number)

    def delete(self, number):
        del self.state.issues[number]

    def open_described_pull(self, branch, body, by):
        pull = self.state.pulls[self.open_pull(branch)]
        pull.body, pull.author = body, by
        return pull.number

    def request_changes(self, number, body, comments):
        self.world.review(number, "changes_requested", body, comments=comments)

    def in_thread(self, number, path, text, by="writer"):
        self.world.review(number, "commented", by=by, comments=[(path, 1, text)])

    def comments(self, number):
        where = self.state.issue_or_pull(number)
        remarks = [c for thread in getattr(where, "threads", ()) for c in thread["comments"]]
        return [(c["user"]["login"], c["body"]) for c in where.conversation] + [
            (c["author"]["login"], c["body"]) for c in remarks
        ]

    def pulls(self):
        """The number of each, by its branch."""
        return {pull.branch: number for number, pull in self.state.pulls.items()}

    def let_time_pass(self):
        """Its clock moves with every event."""

    def catch_up(self):
        """Sets its clock, which starts years ago, to ours."""
        self.state._seconds = itertools.count(int(time.time()))


class OnGitea(Site):
    def __init__(self, folder, private=False):
        self.remote = repo = GiteaRepo(shared_server(), folder, POLICY, private=private)
        self.site, self.close_pull, self.open_pull = (
            repo.server.url,
            repo.close_pull,
            repo.open_pull,
        )
        self.settings = {"url": repo.public_url, "forge": "gitea"}
        self.settings["forge_token_file"] = self._token(BOT, "write:issue")
        self._label = repo.api("POST", "/labels", {"name": LABEL, "color": "#ffffff"})["id"]

    def _token(self, user, scope):
        file = self.remote.token_file.with_name(f"{user}-{scope}")
        file.write_text(self.remote.server.new_token(user, "write:repository", scope))
        file.chmod(0o600)
        return str(file)

    def token_of_the_writer(self):
        return self._token("writer", "write:issue")

    def token_that_cannot_comment(self):
        return self._token(BOT, "read:issue")

    def open_issue(self, title, body="", by="writer"):
        return self.remote.api("POST", "/issues", {"title": title, "body": body}, user=by)["number"]

    def url_of(self, number):
        return self.remote.api("GET", f"/issues/{number}")["html_url"]

    def label(self, number, is_on=True, by="writer"):
        """Gitea lets no reader move a label, so the outsider is a writer for just that moment."""
        api, path = self.remote.api, f"/issues/{number}/labels"
        if by == OUTSIDER:
            api("PUT", f"/collaborators/{by}", {"permission": "write"})
        if is_on:
            api("POST", path, {"labels": [self._label]}, user=by)
        else:
            api("DELETE", f"{path}/{self._label}", user=by)
        if by == OUTSIDER:
            api("PUT", f"/collaborators/{by}", {"permission": "read"})

    def edit(self, number, title, body, by):
        self.remote.api("PATCH", f"/issues/{number}", {"title": title, "body": body}, user=by)

    def close(self, number):
        self.remote.api("PATCH", f"/issues/{number}", {"state": "closed"})

    def delete(self, number):
        self.remote.api("DELETE", f"/issues/{number}")

    def comment(self, number, body, by="writer"):
        self.remote.comment(number, body, user=by)

    def open_described_pull(self, branch, body, by):
        self.remote.api("PUT", f"/collaborators/{by}", {"permission": "read"})  # Gitea wants that.
        return self.open_pull(branch, body=body, user=by)

    def request_changes(self, number, body, comments):
        self.remote.review(number, "REQUEST_CHANGES", body, comments=comments)

    def in_thread(self, number, path, text, by="writer"):
        self.remote.review(number, "COMMENT", user=by, comments=[(path, 1, text)])

    def comments(self, number):
        api, reviews = self.remote.api, f"/pulls/{number}/reviews"
        found = api("GET", f"/issues/{number}/comments")
        if api("GET", f"/issues/{number}")["pull_request"]:
            found += [
                c for r in api("GET", reviews) for c in api("GET", f"{reviews}/{r['id']}/comments")
            ]
        return [(each["user"]["login"], each["body"]) for each in found]

    def pulls(self):
        return {pull["head"]["label"]: pull["number"] for pull in self.remote.pulls()}

    def let_time_pass(self):
        """Gitea's times are whole seconds."""
        second = int(time.time())
        until(lambda: time.time() >= second + 1)

    def catch_up(self):
        """Its clock is ours."""


@contextmanager
def site_on(tracker, folder):
    if tracker == "gitea":
        yield OnGitea(folder)
        return
    with GitHubWorld(folder) as world:
        yield OnGitHub(world)


class FailingFront(Loopback):
    """Fronts a site's API. `mishap(request)` is "refuse", "hide", "lose the reply" or None."""

    def __init__(self, site):
        super().__init__(self._pass_on)
        self.site, self.mishap, self.mishaps = site, lambda request: None, 0
        own = site.settings.get("forge_url") or site.settings["url"].removesuffix(".git")
        self.forge_url = own.replace(site.site, self.url)

    def fail_at_random(self, share, seed=0):
        dice = random.Random(seed)
        ways = ["refuse", "lose the reply"]
        self.mishap = lambda _: dice.choice(ways) if dice.random() < share else None

    def _pass_on(self, request):
        self.mishaps += bool(mishap := self.mishap(request))
        if mishap == "refuse":
            return Answer(502, {"message": "Bad Gateway"})
        if mishap == "hide":
            return Answer(404, {"message": "Not Found"})
        headers = {
            k: v for k, v in request.headers.items() if k in ("Authorization", "If-None-Match")
        }
        with requests.Session() as session:
            session.trust_env = False
            options = {"headers": headers, "json": request.body, "allow_redirects": False}
            reply = session.request(request.command, self.site.site + request.path, **options)
        kept = ("Content-Type", "ETag", "Link", "Location", "X-Total-Count")
        headers = {name: reply.headers[name] for name in kept if name in reply.headers}
        return None if mishap else Answer(reply.status_code, reply.content, headers)
