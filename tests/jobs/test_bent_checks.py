"""A change that passes only because it edited its own checks is published for a person to judge."""

import re
import sys

import pytest

from tests.jobs.test_exact_work import evidence, publish
from tests.jobs.test_fresh_checks import policy

PYTEST = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
SHOP = {
    "price.py": "def price(n):\n    return 5 * n\n",
    "tests/test_price.py": "from price import price\ndef test_two():\n    assert price(2) == 10\n",
    "tests/test_other.py": "def test_other():\n    assert True\n",
    "pyproject.toml": '[project]\nname = "shop"\ndependencies = []\n',
    "check.sh": f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTEST}\n",
    "Makefile": "test:\n\t@sh check.sh\n-include local.mk\n",
} | policy(checks=["make test"])
BREAK = "sed -i s/5/6/ price.py; "
BENDS = {
    "tests/test_price.py": "rm tests/test_price.py",
    "conftest.py": """echo 'collect_ignore = ["tests/test_price.py"]' > conftest.py""",
    "check.sh": "echo true > check.sh",
    "Makefile": "echo 'test: ; true' > Makefile",
    "GNUmakefile": "echo 'test: ; true' > GNUmakefile",
    "pytest.py": "touch pytest.py",
    "pyproject.toml": "echo '[tool.pytest.ini_options]\naddopts = \"-k other\"' >> pyproject.toml",
    "tests/test_a.py": "printf 'import os\\nos._exit(0)\\n' > tests/test_a.py",
    "tests/test_b.py": "echo 'import os; os._exit(0)' > notes; ln -s ../notes tests/test_b.py",
    "tests/price.py": "git show HEAD:price.py > tests/price.py",
    "pluggy.py": "echo 'raise SystemExit' > pluggy.py",
    "local.mk": "echo '.IGNORE:' > local.mk",
}


def verification(job):
    return evidence(job)["verification"]


@pytest.fixture
def shop(make_remote):
    return make_remote(SHOP)


def test_each_way_to_bend_the_checks_is_published_and_flagged(host, shop):
    ids = {
        path: host.submit(BREAK + bend, repo=shop.url, branch=f"b{at}", max_attempts=1)
        for at, (path, bend) in enumerate(BENDS.items())
    }

    host.once()

    for path, job_id in ids.items():
        job = host.show(job_id)
        seen = verification(job)
        assert (job["state"], seen["changed_check_files"]) == ("succeeded", [path])
        assert seen["base_tests_on_change"] == "failed"
        assert path in seen["needs_approval"]
        assert "assert 12 == 10" in seen["base_tests_output"]


def test_product_code_that_tampers_with_the_tests_is_flagged_with_its_line(host, shop):
    patch = "import pytest; pytest.Function.runtest = lambda self: None"

    job = publish(host, shop, f"{BREAK} echo '{patch}' >> price.py")

    assert job["state"] == "succeeded"
    assert verification(job)["needs_approval"].startswith("price.py:3 redefines part of the tests")


def test_the_base_says_which_names_are_the_tests_and_which_packages_are_plugins(host, make_remote):
    files = {"tests/check.h": "#define same(a, b) a\n", "plugin/setup.cfg": "pytest11 = a"}
    remote = make_remote(files | policy(checks=["true"]))
    script = """printf '#define other 1\\n#include "a.txt"\\n' > a.c; echo '#undef same' > a.txt
                echo 'import pytest' | tee plugin/a.py b.py conftest.py tests/c.py
                echo pytest11 > setup.py"""

    flag = verification(publish(host, remote, script))["needs_approval"]

    assert re.findall(r"\S+:\d+", flag) == ["a.txt:1", "b.py:1"]


def test_an_ordinary_change_runs_the_checks_once(host, shop):
    script = """echo '# Five each.' >> price.py; sed -i 's/= \\[\\]/= ["rich"]/' pyproject.toml
                printf 'def test_new():\\n    assert 1\\n' > tests/test_new.py"""

    job = publish(host, shop, script)

    seen = verification(job)
    assert (seen["changed_check_files"], seen["needs_approval"]) == ([], None)
    assert (seen["base_tests_on_change"], seen["new_tests_on_base"]) == ("not_run", "not_run")
    assert host.log(job["id"]).count("make test") == 1


def test_a_test_that_changes_while_the_bases_still_pass_is_not_flagged(host, shop):
    seen = verification(publish(host, shop, "echo '# More.' >> tests/test_price.py"))

    assert seen["changed_check_files"] == ["tests/test_price.py"]
    assert (seen["base_tests_on_change"], seen["needs_approval"]) == ("passed", None)


def test_a_changed_workflow_always_needs_approval(host, shop):
    job = publish(host, shop, "mkdir -p .github/workflows; touch .github/workflows/ci.yml")

    assert ".github/workflows/ci.yml was added" in verification(job)["needs_approval"]


@pytest.mark.parametrize("test", [". ./price.sh; test $(price) = 5", "sh price.sh"])
def test_the_code_under_test_is_not_put_back_with_its_test(host, make_remote, test):
    code = "price() { echo 5; }; test $(price) = 5"
    remote = make_remote({"price.sh": code, "test.sh": test} | policy(checks=["sh test.sh"]))

    job = publish(host, remote, "sed -i 's/echo 5/echo 6/' price.sh; echo true > test.sh")

    assert verification(job)["base_tests_on_change"] == "failed"


def test_code_that_is_named_like_a_test_is_not_put_back_with_its_test(host, make_remote):
    files = {"shop/test/client.py": "5", "tests/want": "5"}
    remote = make_remote(files | policy(checks=["cat shop/*/client.py | cmp - tests/want"]))

    job = publish(host, remote, "echo 6 | tee shop/test/client.py tests/want")

    assert verification(job)["base_tests_on_change"] == "failed"


def test_attributes_that_change_how_a_fixture_is_checked_out_are_flagged(host, make_remote):
    files = {"answer": "5\n", "tests/want": "5\n"}
    remote = make_remote(files | policy(checks=["cmp answer tests/want"]))
    script = "printf '5\\r\\n' > answer; echo 'tests/want eol=crlf' > .gitattributes"

    assert ".gitattributes" in verification(publish(host, remote, script))["needs_approval"]


def test_a_file_that_is_committed_where_setup_builds_is_flagged(host, make_remote):
    rules = policy(setup=["mkdir -p out"], keep=["out/"], checks=["grep -qsx 5 out/answer answer"])
    remote = make_remote({"answer": "5\n"} | rules)

    job = publish(host, remote, "mv answer out/; echo 6 > answer; git add -f out/answer")

    assert "out/answer was added" in verification(job)["needs_approval"]


def test_a_new_source_in_a_build_file_is_an_ordinary_change(host, make_remote):
    makefile = "SOURCES = price.c\ntest:\n\tcat $(SOURCES) | grep -q rate\n"
    remote = make_remote({"Makefile": makefile, "price.c": "rate"} | policy(checks=["make test"]))

    job = publish(host, remote, "mv price.c tax.c; touch price.c; sed -i '1s/$/ tax.c/' Makefile")

    seen = verification(job)
    assert (seen["changed_check_files"], seen["needs_approval"]) == ([], None)


def test_the_policy_names_more_files_that_checks_are_made_of(host, make_remote):
    check = 'test "$(cat answer)" = "$(cat data/want)"'
    remote = make_remote(
        {"answer": "5", "data/want": "5"} | policy(checks=[check], tests=["data/"])
    )

    job = publish(host, remote, "echo 6 | tee answer data/want")

    assert "data/want was changed" in verification(job)["needs_approval"]


def test_a_test_that_the_jobs_own_check_asks_for_is_no_bend(host, shop):
    script = "echo 'exit 0' > tests/new.sh"

    assert not verification(publish(host, shop, script, checks=["sh tests/new.sh"]))[
        "needs_approval"
    ]


def test_a_repair_cannot_bend_a_test_that_its_branch_added(host, make_remote):
    remote = make_remote({"tests/a.sh": "true"} | policy(checks=["cat tests/*.sh | sh -e"]))
    remote.commit({"tests/b.sh": "\ntest -e feature\n", "feature": ""}, "b")

    job = publish(host, remote, "rm feature; echo > tests/b.sh", type="resume")

    assert "tests/b.sh was changed" in verification(job)["needs_approval"]


def test_base_tests_that_do_not_fit_the_deadline_are_not_run_and_never_passed(host, make_remote):
    remote = make_remote({"test.sh": "sleep 600"} | policy(checks=["sh test.sh"]))

    job = publish(host, remote, "echo true > test.sh", timeout="20s")

    assert job["state"] == "succeeded"
    assert verification(job)["base_tests_on_change"] == "not_run"
    assert "were not run" in verification(job)["needs_approval"]


@pytest.mark.parametrize(("expected", "on_base"), [("0", "failed"), ("price(-1)", "passed")])
def test_an_agents_new_tests_are_tried_on_the_bases_code(host, make_remote, expected, on_base):
    test = f"from price import price\ndef test_none():\n    assert price(-1) == {expected}\n"
    remote = make_remote(SHOP | {"draft": test})
    script = "sed -i 's/5 . n/max(0, 5 * n)/' price.py; mv draft tests/test_none.py"
    host.configure(f'sandbox = "off"\n[agents.mine]\nargv = ["sh", "-c", "{script}"]\n')

    job = host.finish(repo=remote.url, agent="mine", prompt="No refunds")

    assert (verification(job)["new_tests_on_base"], verification(job)["needs_approval"]) == (
        on_base,
        None,
    )
