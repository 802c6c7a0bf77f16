import pytest

from executor.project.commands import Reach

FILES = {
    "Makefile": "include rules.mk\ntest: app\n\t@./scripts/check.sh\n\t./app < in | cmp - out\n",
    "rules.mk": "lint:\n\t$(MAKE) -C sub\n",
    "scripts/check.sh": '. "$(dirname "$0")/assert.sh"\n. ./price.sh\npython3 gen.py\n',
    "web/package.json": '{"scripts": {"pretest": "node prepare.js", "test": "mocha -r ./test.js"}}',
}


def test_a_make_target_leads_through_includes_and_scripts_but_not_to_the_code_under_test():
    reach = Reach(["make test"], FILES.get)

    assert {"Makefile", "rules.mk", "sub/Makefile", "scripts/check.sh"} <= reach.certain
    assert "scripts/assert.sh" in reach.certain
    assert "gen.py" in reach.likely
    assert not {"price.sh", "app"} & (reach.certain | reach.likely)


def test_an_npm_script_leads_to_its_hooks_from_its_own_folder():
    reach = Reach(["cd web && npm test"], FILES.get)

    assert "web/test.js" in reach.certain
    assert "web/prepare.js" in reach.likely


def test_a_program_that_a_check_names_may_still_be_the_code_under_test():
    reach = Reach(["python app.py tests/input"], FILES.get)
    assert "app.py" in reach.likely - reach.certain


@pytest.mark.parametrize(
    "command",
    [
        "python calc.py | grep 5",
        'test "$(sh calc.py)" = 5',
        "ruff check calc.py",
        "grep -q 5 calc.py",
    ],
)
def test_a_file_that_a_check_only_examines_is_no_part_of_it(command):
    reach = Reach([command], FILES.get)
    assert "calc.py" not in reach.certain | reach.likely


@pytest.mark.parametrize(
    "command", ["./go", "sh -e go", "bash -c 'A=1 ./go'", "true && sh ./go 2>&1", "timeout 5 sh go"]
)
def test_a_script_whose_status_is_the_verdict_is_part_of_the_check(command):
    reach = Reach([command], FILES.get)
    assert "go" in reach.certain | reach.likely


def test_a_command_that_does_not_parse_and_a_script_that_runs_itself_do_no_harm():
    assert "check.sh" in Reach(["sh check.sh 'open"], {"check.sh": "sh check.sh"}.get).certain


@pytest.mark.parametrize(
    "command", ["mocha --require ./tools/boot", "node -r ./tools/boot a.js", "pytest -p tools.boot"]
)
def test_a_module_that_a_runner_loads_first_is_part_of_the_check(command):
    assert "tools/boot" in Reach([command], FILES.get).likely
