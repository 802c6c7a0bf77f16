"""How the stand-in protects a branch. `github_state` lists the sources."""

from tests.support.github_state import ROLES, Refusal, Rules, State, found

# A required check may also be skipped, as a job is whose condition is false. [protected] [required]
PASSING = ("success", "neutral", "skipped")


class Protection(State):
    def rules_of(self, branch):
        return [each[branch] for each in (self.protections, self.rulesets) if branch in each]

    def has_queue(self, branch):
        return any(rules.queue for rules in self.rules_of(branch))

    def merge_state(self, pull):
        """Gives a MergeStateStatus [schema], also to an administrator. Their order: [assumed]"""
        base, head = self.head(pull.base), self.head_of(pull)
        if not self.merged_tree(base, head):
            return "dirty"
        rules, results = self.rules_of(pull.base), self.results_at(head)
        # Strict checks want the branch up to date. [protected] A queue sees to that itself. [queue]
        is_strict = any(each.strict and each.checks for each in rules)
        if is_strict and not self.has_queue(pull.base) and not self.holds(head, base):
            return "behind"
        if not all(self._is_met(each, pull, results) for each in rules):
            return "blocked"
        return "clean" if all(result in PASSING for _, result in results) else "unstable"

    def _is_met(self, rules, pull, results):
        # Only the head's checks count, and both a check and a status of one name. [required]
        for name in rules.checks:
            if not all(r in PASSING for r in [r for n, r in results if n == name] or [None]):
                return False
        if not (rules.approvals or rules.code_owner):
            return True
        # Reviewers must be writers, a request for changes blocks, and so may an owner. [protected]
        verdicts = {
            review["user"]["login"]: review["state"]
            for review in pull.reviews
            if review["state"] not in ("COMMENTED", "PENDING")
            and ROLES.get(review["user"]["login"]) != "read"
        }
        approvers = {login for login, state in verdicts.items() if state == "APPROVED"}
        return (
            len(approvers) >= rules.approvals
            and rules.code_owner in (None, *approvers)
            and "CHANGES_REQUESTED" not in verdicts.values()
        )

    def repos_get_branch(self, call):
        """Shows the required checks, and no more of the protection, to any reader. [assumed]"""
        found(self.head(call.branch))
        names = self.protections.get(call.branch, Rules()).checks
        required = {"enforcement_level": "non_admins" if names else "off", "contexts": names}
        return {"name": call.branch, "protection": {"required_status_checks": required}}

    def repos_get_branch_rules(self, call):
        """Lists the active rules of rulesets. [rest] Some plans have none. [assumed]"""
        if not self.has_paid_plan:
            raise Refusal(403, "Upgrade to GitHub Pro or make this repository public.")
        if not (rules := self.rulesets.get(call.branch)):
            return []
        checks = {
            "required_status_checks": [{"context": name} for name in rules.checks],
            "strict_required_status_checks_policy": rules.strict,
        }
        reviews = {
            "required_approving_review_count": rules.approvals,
            "require_code_owner_review": bool(rules.code_owner),
            "dismiss_stale_reviews_on_push": False,
            "require_last_push_approval": False,
            "required_review_thread_resolution": False,
        }
        return [
            {"type": "required_linear_history" if rules.linear else "deletion"},
            {"type": "required_status_checks", "parameters": checks},
            {"type": "pull_request", "parameters": reviews},
        ]
