"""The stand-in's pull requests, with their reviews and comments. See `github_state` for sources."""

from tests.support.github_loopback import Answer
from tests.support.github_state import MOMENT, OWNER, ROLES, PullRequest, State, found, invalid


def _as_review_comment(thread, comment):
    """Shows a comment of a thread as REST does."""
    first, author = thread["comments"][0], comment["author"]
    return {
        "id": comment["databaseId"],
        "pull_request_review_id": int(comment["pullRequestReview"]["fullDatabaseId"]),
        "user": {"login": author["login"] + ("[bot]" if author["__typename"] == "Bot" else "")},
        "body": comment["body"],
        "path": thread["path"],
        "created_at": comment["createdAt"],
        "updated_at": comment["updatedAt"],
        **({"line": thread["line"]} if thread["line"] else {}),
        **({} if comment is first else {"in_reply_to_id": first["databaseId"]}),
    }


class Pulls(State):
    def add_review(self, pull, verdict, body, by, comments):
        # An author cannot approve their own pull request. [approving]
        assert by != pull.author or verdict == "commented"
        id = next(self.ids)
        common = {"user": {"login": by}, "author_association": "MEMBER"}
        common["commit_id"] = self.head_of(pull)
        review = {"id": id, "state": verdict.upper(), "body": body, "submitted_at": self.now()}
        pull.reviews.append(common | review)
        for path, line, text in comments:
            thread = {"id": f"T_{next(self.ids)}", "isResolved": False, "path": path, "line": line}
            pull.threads.append(thread | {"comments": []})
            self.add_reply(pull.threads[-1], text, by, id)
        return id

    def add_reply(self, thread, body, by, review=None):
        """In GraphQL an app is a Bot [schema], whose name lacks its suffix. [assumed]"""
        author = {"__typename": "User" if by in ROLES else "Bot", "login": by.removesuffix("[bot]")}
        of = {"fullDatabaseId": str(review or next(self.ids))}
        comment = {"body": body, "state": "SUBMITTED", "author": author, "pullRequestReview": of}
        comment |= dict.fromkeys(["createdAt", "updatedAt"], self.now())
        thread["comments"].append(comment | {"databaseId": next(self.ids)})

    def issues_add_labels(self, call):
        """Adds to those that it has. [rest]"""
        (pull := found(self.pulls.get(call.issue_number))).labels += call.body["labels"]
        return [{"name": name} for name in pull.labels]

    def pulls_request_reviewers(self, call):
        """Answers 422 for someone who is no collaborator. [rest]"""
        pull, people = self.pull_of(call), call.body.get("reviewers", [])
        if not all(name in ROLES for name in people):
            return Answer(422)
        pull.requested += [*people, *call.body.get("team_reviewers", [])]
        return Answer(201, self._shown(pull))

    def dismiss(self, pull, id):
        """The review stays where it is, and its status changes. [dismissing]"""
        (review,) = (each for each in pull.reviews if each["id"] == id)
        review["state"] = "DISMISSED"

    def pulls_list_review_comments(self, call):
        """They come by ascending id, and a reply names the first of its thread. [rest]"""
        threads = self.pull_of(call).threads
        shown = [_as_review_comment(t, each) for t in threads for each in t["comments"]]
        return call.page_of(sorted(shown, key=lambda each: each["id"]))

    def pulls_create_reply_for_review_comment(self, call):
        """Only the first comment of a thread can be replied to. [rest]"""
        firsts = {t["comments"][0]["databaseId"]: t for t in self.pull_of(call).threads}
        self.add_reply(thread := found(firsts.get(call.comment_id)), call.body["body"], call.user)
        return Answer(201, _as_review_comment(thread, thread["comments"][-1]))

    def pulls_update_review_comment(self, call):
        thread, comment = self._review_comment(call.comment_id)
        comment |= {"body": call.body["body"], "updatedAt": self.now()}
        return _as_review_comment(thread, comment)

    def pulls_delete_review_comment(self, call):
        thread, comment = self._review_comment(call.comment_id)
        thread["comments"].remove(comment)
        return Answer(204)

    def _review_comment(self, id):
        threads = (thread for pull in self.pulls.values() for thread in pull.threads)
        pairs = ((t, c) for t in threads for c in t["comments"] if c["databaseId"] == id)
        return found(next(pairs, None))

    def pulls_list(self, call):
        head = vars(call).get("head")
        pulls = [p for p in reversed(self.pulls.values()) if head in (None, f"{OWNER}:{p.branch}")]
        shown = [self._shown(pull) for pull in pulls]
        return call.page_of([pull for pull in shown if call.state in ("all", pull["state"])])

    def pulls_get(self, call):
        return self._in_full(self.pull_of(call))

    def pulls_create(self, call):
        """Drafts need a plan that has them. [rest] The other refusals: [assumed]"""
        branch, base, draft = call.body["head"], call.body["base"], call.body.get("draft", False)
        if not self.head(branch) or not self.head(base):
            raise invalid("No such head or base")
        if any((p.branch, p.closed_at_head) == (branch, None) for p in self.pulls.values()):
            raise invalid(f"A pull request already exists for {OWNER}:{branch}.")
        if self.holds(self.head(base), self.head(branch)):
            raise invalid(f"No commits between {base} and {branch}")
        if draft and not self.has_paid_plan:
            raise invalid("Draft pull requests are not supported in this repository.")
        title, body = call.body["title"], call.body.get("body") or None
        if len(title) > 256:
            raise invalid("title is too long (maximum is 256 characters)")
        pull = PullRequest(next(self.numbers), title, body, branch, base, draft, call.user)
        self.pulls[pull.number] = pull
        return Answer(201, self._in_full(pull))

    def pulls_update(self, call):
        """A closed one keeps its base, and does not reopen while that is deleted. [cli 14223]"""
        pull = self.pull_of(call)
        if "base" in call.body and pull.closed_at_head:
            raise invalid("Cannot change the base branch of a closed pull request.")
        if not self.head(base := call.body.get("base", pull.base)):
            raise invalid("Proposed base branch was not found")
        if call.body.get("state") == "open" and pull.closed_at_head:
            pull.closed_at_head = None
            pull.timeline.append({"__typename": "ReopenedEvent"})
        if call.body.get("state") == "closed":
            self.close(pull)
        pull.base, pull.body = base, call.body.get("body", pull.body)
        return self._in_full(pull)

    def close(self, pull):
        pull.closed_at_head = self.head_of(pull)
        pull.timeline.append({"__typename": "ClosedEvent"})

    def pulls_list_reviews(self, call):
        return call.page_of(self.pull_of(call).reviews)

    def pull_of(self, call):
        return found(self.pulls.get(call.pull_number))

    def _shown(self, pull):
        source = {"id": 2 if pull.from_fork else 1}
        return {
            "number": pull.number,
            "node_id": f"PR_{pull.number}",
            "html_url": f"{self.url}/pull/{pull.number}",
            "state": "closed" if pull.closed_at_head else "open",
            "title": pull.title,
            "body": pull.body,
            "draft": pull.draft,
            "user": {"login": pull.author},
            "head": {"ref": pull.branch, "sha": self.head_of(pull), "repo": source},
            "base": {"ref": pull.base, "repo": {"id": 1}},
            "merged_at": pull.merge_commit and MOMENT,
            "merge_commit_sha": pull.merge_commit or "f" * 40,  # Until merged, a trial. [rest]
        }

    def _in_full(self, pull):
        """The first look after either side moved only starts the work on `mergeable`. [rest]"""
        shown = self._shown(pull)
        sides = self.head(pull.base), shown["head"]["sha"]
        known, pull.judged = pull.judged == sides and not pull.closed_at_head, sides
        state = self.merge_state(pull) if known else "unknown"
        mergeable = state != "dirty" if known else None
        merged = bool(pull.merge_commit)
        return shown | {"merged": merged, "mergeable": mergeable, "mergeable_state": state}
