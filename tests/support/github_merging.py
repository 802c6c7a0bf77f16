"""How the stand-in merges, queues and deletes branches. `github_state` lists the sources."""

from tests.support.github_loopback import Answer
from tests.support.github_state import ROLES, Refusal, State


class Merging(State):
    def pulls_merge(self, call):
        pull, method = self.pull_of(call), call.body.get("merge_method", "merge")
        self.merge_as(call.user, pull, method, call.body.get("sha"))
        message = "Pull Request successfully merged"
        return {"sha": pull.merge_commit, "merged": True, "message": message}

    def merge_as(self, user, pull, method, head=None):
        """Answers 409 if the head has moved, and 405 if it cannot merge. [rest]"""
        if head not in (None, self.head_of(pull)):
            raise Refusal(409, "Head branch was modified. Review and try the merge again.")
        if method not in self.merge_methods:
            raise Refusal(405, f"{method.title()} merges are not allowed on this repository.")
        if pull.closed_at_head or pull.draft or (state := self.merge_state(pull)) == "dirty":
            raise Refusal(405, "Pull Request is not mergeable")
        # By default protection does not bind administrators [protected], nor does a queue. [queue]
        if ROLES.get(user) != "admin" or pull.base in self.rulesets:
            if self.has_queue(pull.base):
                raise Refusal(405, "Changes must be made through the merge queue")
            if state in ("blocked", "behind"):
                raise Refusal(405, "Pull Request is not mergeable")
        self._land(pull, method)

    def enqueue(self, pull, head):
        """It joins once the required approvals and checks are there. [queue]"""
        if head not in (None, self.head_of(pull)) or not self.has_queue(pull.base):
            raise Refusal(422, "The head has moved, or the branch has no merge queue")
        if self.merge_state(pull) not in ("clean", "unstable"):
            raise Refusal(422, "The pull request does not meet the branch's rules")
        self.queue.append(pull.number)

    def dequeue(self, pull, reason):
        self.queue.remove(pull.number)
        pull.timeline.append({"__typename": "RemovedFromMergeQueueEvent", "reason": reason})

    def end_merge_group(self, passed):
        """The first in the queue is merged if its group's checks pass, or else removed. [queue]"""
        pull = self.pulls[self.queue[0]]
        self.dequeue(pull, "merged" if passed else "failed_checks")
        if passed:
            self._land(pull, "merge")

    def _land(self, pull, method):
        base, head = self.head(pull.base), self.head_of(pull)
        # A rebase is taken as a squash, which it equals for a branch of one commit.
        parents = ["-p", base, "-p", head] if method == "merge" else ["-p", base]
        tree = self.merged_tree(base, head)
        commit = self.remote.git("commit-tree", *parents, "-m", pull.title, tree)
        self.remote.git("update-ref", f"refs/heads/{pull.base}", commit, base)
        pull.closed_at_head, pull.merge_commit = head, commit
        if self.deletes_merged_branches:
            # What was open against the deleted branch moves to its base. [branches]
            for above in self._open_against(pull.branch):
                above.base = pull.base
            self.delete_branch(pull.branch)

    def delete_branch(self, branch):
        """A plain deletion closes what is open against the branch. [cli 14223]"""
        for above in self._open_against(branch):
            above.timeline.append({"__typename": "BaseRefDeletedEvent"})
            self.close(above)
        self.remote.git("update-ref", "-d", f"refs/heads/{branch}")

    def _open_against(self, branch):
        return [p for p in self.pulls.values() if p.base == branch and not p.closed_at_head]

    def git_create_ref(self, call):
        if self.head(call.body["ref"].removeprefix("refs/heads/")):
            raise Refusal(422, "Reference already exists", documentation_url="")
        self.remote.git("update-ref", call.body["ref"], call.body["sha"])
        return Answer(201, {"ref": call.body["ref"], "object": {"sha": call.body["sha"]}})

    def git_delete_ref(self, call):
        self.delete_branch(call.ref.removeprefix("heads/"))
        return Answer(204)
