"""The stand-in's issues, with their labels, edits and comments. See `github_state` for sources."""

from dataclasses import dataclass, field

from tests.support.github_loopback import Answer
from tests.support.github_state import MOMENT, State, found


@dataclass
class Issue:
    number: int
    title: str
    body: str | None
    author: str
    created_at: str
    state: str = "open"
    labels: list = field(default_factory=list)
    events: list = field(default_factory=list)
    edits: list = field(default_factory=list)  # As GraphQL shows them, newest first.
    conversation: list = field(default_factory=list)


class Issues(State):
    def add_issue(self, title, body, by):
        issue = Issue(next(self.numbers), title, body or None, by, self.now())
        self.issues[issue.number] = issue
        return issue.number

    def set_label(self, number, name, is_on, by):
        """Each change is an event with its actor. [events]"""
        issue = self.issues[number]
        self.labels.add(name)
        issue.labels = [each for each in issue.labels if each != name] + [name] * is_on
        label = {"name": name, "color": "ffffff"}
        self._add_event(issue, "labeled" if is_on else "unlabeled", by, label=label)

    def edit_issue(self, number, title, body, by):
        """A new title is an event. [events] An edit keeps its text. [edits]

        The first edit also records the original. [assumed]
        """
        issue = self.issues[number]
        self._add_event(issue, "renamed", by, rename={"from": issue.title, "to": title})
        issue.edits = issue.edits or [{"editedAt": issue.created_at, "diff": issue.body}]
        issue.edits.insert(0, {"editedAt": self.now(), "diff": body})
        issue.title, issue.body = title, body

    def close_issue(self, number):
        self.issues[number].state = "closed"

    def _add_event(self, issue, event, by, **more):
        common = {"id": next(self.ids), "actor": {"login": by}, "created_at": self.now()}
        issue.events.append(common | {"event": event, **more})

    def add_comment(self, where, body, by):
        if where.number in self.pulls:
            self.notice_push(where.branch)
        comment = {"id": next(self.ids), "user": {"login": by}, "body": body}
        where.conversation.append(comment | dict.fromkeys(["created_at", "updated_at"], self.now()))
        return where.conversation[-1]

    def issue_or_pull(self, number):
        """Every pull request is an issue. [rest]"""
        return found(self.issues.get(number) or self.pulls.get(number))

    def issues_get(self, call):
        return self._as_issue(self.issue_or_pull(call.issue_number))

    def issues_list_for_repo(self, call):
        """Lists pull requests too, newest first. `since` is about the last update. [rest]"""
        everything = sorted((self.issues | self.pulls).items(), reverse=True)
        labels = set(filter(None, vars(call).get("labels", "").split(",")))
        return call.page_of(
            [
                shown
                for _, each in everything
                if call.state in ("all", (shown := self._as_issue(each))["state"])
                and labels <= set(each.labels)
                and shown["updated_at"] > vars(call).get("since", "")
            ]
        )

    def issues_list_events(self, call):
        """They come oldest first. [assumed]"""
        return call.page_of(found(self.issues.get(call.issue_number)).events)

    def issues_list_labels_for_repo(self, call):
        return call.page_of([{"name": name} for name in sorted(self.labels)])

    def issues_list_comments(self, call):
        """Comments come by ascending id. [rest]"""
        return call.page_of(self.issue_or_pull(call.issue_number).conversation)

    def issues_create_comment(self, call):
        where = self.issue_or_pull(call.issue_number)
        return Answer(201, self.add_comment(where, call.body["body"], call.user))

    def issues_update_comment(self, call):
        _, comment = self._comment(call.comment_id)
        comment |= {"body": call.body["body"], "updated_at": self.now()}
        return comment

    def issues_delete_comment(self, call):
        where, comment = self._comment(call.comment_id)
        where.conversation.remove(comment)
        return Answer(204)

    def _comment(self, id):
        places = (self.issues | self.pulls).values()
        return found(next(((p, c) for p in places for c in p.conversation if c["id"] == id), None))

    def _as_issue(self, it):
        """A pull request is told by its key `pull_request`. [rest]

        Any comment, review, label or edit counts as an update. [assumed]
        """
        times = [comment["created_at"] for comment in it.conversation]
        shown = {"number": it.number, "title": it.title, "body": it.body, "labels": list(it.labels)}
        shown["user"] = {"login": it.author}
        if isinstance(it, Issue):
            times += [it.created_at, *(event["created_at"] for event in it.events)]
            shown |= {"html_url": f"{self.url}/issues/{it.number}", "state": it.state}
        else:
            times += [review["submitted_at"] for review in it.reviews]
            times += [c["createdAt"] for thread in it.threads for c in thread["comments"]]
            shown["html_url"] = url = f"{self.url}/pull/{it.number}"
            shown["state"] = "closed" if it.closed_at_head else "open"
            shown["pull_request"] = {"html_url": url}
        return shown | {"updated_at": max(times, default=MOMENT)}
