"""One repository of the stand-in. Each method that is named for an operation serves it.

To add a route, name it in `github_description.OPERATIONS`, and give one of the parts that method.
"""

from tests.support.github_access import Access
from tests.support.github_ci import Ci
from tests.support.github_issues import Issues
from tests.support.github_merging import Merging
from tests.support.github_pulls import Pulls
from tests.support.github_rules import Protection
from tests.support.github_state import NAME, OWNER, ROLES, found


class Repository(Access, Ci, Issues, Merging, Protection, Pulls):
    def repos_get(self, call):
        """An app has no role. [assumed]"""
        role = ROLES.get(call.user)
        permissions = {"admin": role == "admin", "pull": bool(role)}
        return {
            "id": 1,
            "full_name": f"{OWNER}/{NAME}",
            "default_branch": "main",
            "has_issues": True,
            "permissions": permissions | {"push": role in ("write", "admin")},
            "allow_merge_commit": "merge" in self.merge_methods,
            "allow_squash_merge": "squash" in self.merge_methods,
            "allow_rebase_merge": "rebase" in self.merge_methods,
        }

    def repos_get_collaborator_permission_level(self, call):
        """Knows no apps. [assumed]"""
        return {"permission": found(ROLES.get(call.username))}

    def repos_list_activities(self, call):
        """Lists a branch's pushes, newest first. [rest]"""
        branch = call.ref.removeprefix("refs/heads/")
        self.notice_push(branch)
        return self.pushes[branch][::-1]

    def notice_push(self, branch):
        """Git does not tell the stand-in of a push, so it looks whenever the order matters."""
        pushes, head = self.pushes[branch], self.head(branch)
        if not pushes or pushes[-1]["after"] != head:
            pushes.append({"after": head, "timestamp": self.now(), "activity_type": "push"})
