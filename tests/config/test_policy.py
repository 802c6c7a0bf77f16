import pytest

from executor.config.policy import MAX_POLICY, Policy, parse_policy
from executor.config.settings import RepoSettings
from executor.model.errors import InputError
from executor.model.job import Check

POLICY = """
setup = "npm ci"
fix = ["ruff format", "ruff check --fix"]
keep = ["node_modules/"]
protected = ["/ci/**", "!/ci/notes"]

[[checks]]
run = "pytest"
timeout = "10m"

[[checks]]
name = "slow"
run = "make all"
defer_to_ci = true
"""


@pytest.mark.parametrize("text", [POLICY, "\ufeff" + POLICY.replace("\n", "\r\n")])
def test_a_policy_is_read_however_it_was_saved(text):
    assert parse_policy(text.encode()) == Policy(
        setup=["npm ci"],
        fix=["ruff format", "ruff check --fix"],
        keep=["node_modules/"],
        protected=["/ci/**", "!/ci/notes"],
        checks=[
            Check(name="pytest", run="pytest", timeout=600),
            Check(name="slow", run="make all", defer_to_ci=True),
        ],
    )


def test_an_empty_policy_declares_nothing():
    assert parse_policy(b"") == Policy()


def test_settings_replace_only_the_parts_that_they_give():
    policy = Policy(setup=["a"], fix=["b"], keep=["c"])
    repo = RepoSettings(url="/r", setup=[], keep=["d"])
    assert policy.overridden_by(repo) == Policy(fix=["b"], keep=["d"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[[check]]\nrun = 'x'", "check: unknown field; did you mean 'checks'?"),
        (b"[[checks]]\nname = 'x'", "checks[0].run: is required"),
        (b"checks = ['']", "checks[0].run: must not be empty"),
        (b"[checks]\nrun = 'x'", "checks: must be a list, not a table"),
        (b"keep = ['!']", "keep[0]: '!' is not a pattern"),
        (b"setup = [", "is not valid TOML"),
        (b"\n# caf\xe9", "line 2: is not UTF-8"),
        pytest.param(b"#" * (MAX_POLICY + 1), "larger than the limit", id="huge"),
    ],
)
def test_a_broken_policy_is_refused_with_place_and_cause(data, message):
    with pytest.raises(InputError, match=r"^\.executor\.toml") as refused:
        parse_policy(data)
    assert message in str(refused.value)
