"""Each layout gets the setup and the checks that its own developers would run."""

import json

import pytest

from executor.cli.host.init_files import policy_text
from executor.config.policy import parse_policy
from executor.model.errors import InputError
from executor.project.guess.policy import guess_policy
from executor.project.guess.project import Project

PYTHON = ". .venv/bin/activate && python"
PYTEST = f"{PYTHON} -m pytest"
PACKAGE = {"pyproject.toml": "[project]\n", "tests/test_a.py": ""}
GROUPS = "[project]\n[dependency-groups]\nsuite = []\ntyping = []\ntests = []\ndocs = []\n"
LOCKED = '[[package]]\nname = "pytest"\n[[package]]\nname = "ruff"\n'
BUILD = 'cmake --build build --parallel "$(nproc)"'
CTEST = f"{BUILD} && ctest --test-dir build --output-on-failure --no-tests=error"
LOCAL_TOOLS = 'export PATH="$PWD/node_modules/.bin:$PATH" && '


@pytest.fixture
def guess(tmp_path):
    """Returns the policy for some files, as a job would read it."""

    def guess(files, lacking=()):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        found = guess_policy(Project(tmp_path, set(files), lambda name: name not in lacking))
        guess.notes = " ".join(found.notes)
        return parse_policy(policy_text(found.policy).encode())

    return guess


def runs(policy):
    return [check.run for check in policy.checks or ()]


def workflow(*jobs, on="push", runs_on="ubuntu-latest", name="ci"):
    steps = [[{"run": step} for step in job] for job in jobs]
    listed = {f"job{at}": {"runs-on": runs_on, "steps": job} for at, job in enumerate(steps)}
    return {f".github/workflows/{name}.yml": f"on: {on}\njobs: {json.dumps(listed)}"}


def package(scripts, folder="", **more):
    return {f"{folder}package.json": json.dumps({"scripts": scripts, **more})}


@pytest.mark.parametrize(
    ("files", "installed", "check"),
    [
        (
            {"pyproject.toml": "[project.optional-dependencies]\ntest = []\ndocs = []"},
            "-e '.[test]' pytest",
            PYTEST,
        ),
        (
            {"setup.cfg": "[options.extras_require]\ntesting =\n  a\ndocs = b"},
            "-e '.[testing]' pytest",
            PYTEST,
        ),
        ({"pyproject.toml": GROUPS}, "-e . --group=tests pytest", PYTEST),
        (
            {
                "pyproject.toml": GROUPS,
                "tox.ini": "[testenv]\ndependency_groups =\n tests: suite\n mypy: typing\n"
                "deps =\n freezegun>=1\n old: six\n py39: numpy<2\n"
                "commands =\n tests: pytest -m 'not slow' {posargs:tests}\n mypy: mypy .",
            },
            "-e . --group=suite 'freezegun>=1' pytest",
            f"{PYTEST} -m 'not slow' tests",
        ),
        (
            {
                "tox.toml": '[env_run_base]\nextras = ["all"]\ncommands = [["pytest", "-v"]]',
            },
            "-e '.[all]' pytest",
            PYTEST,
        ),
        (
            {
                "noxfile.py": "def lint(s):\n s.install('ruff')\n"
                "def tests(s):\n s.install('-r', 'ci.txt', 'mock')\n s.run('pytest', *s.posargs)",
                "ci.txt": "",
            },
            "-r ci.txt -e . mock pytest",
            PYTEST,
        ),
        (
            workflow(
                ["pip install sphinx"],
                ["pip install -U pip '.[yaml]'", "pytest --cov tests -k ${{ matrix.k }} | tee log"],
            ),
            "-e '.[yaml]' pytest",
            PYTEST,
        ),
        (
            {
                ".gitlab-ci.yml": "unit:\n  script: [pip install mock, make suite]",
                "Makefile": "PY = python3\nsuite:\n\t@$(PY) -m unittest discover tests 2>&1\n",
            },
            "-e . mock",
            f"{PYTHON} -m unittest discover tests",
        ),
        (
            {"tox.ini": "[testenv]\nextras =\n crypto: fast\n docs: docs\ncommands = pytest"},
            "-e '.[fast]' pytest",
            PYTEST,
        ),
        (
            workflow(["pytest -m slow"], ["pytest -m 'not slow'"]),
            "-e . pytest",
            f"{PYTEST} -m 'not slow'",
        ),
        (
            workflow(["pytest tests/a", "pytest tests/b"])
            | {"tests/a/t.py": "", "tests/b/t.py": ""},
            "-e . pytest",
            f"{PYTEST} tests/a tests/b",
        ),
        ({"manage.py": ""}, "-e .", f"{PYTHON} manage.py test"),
        (
            {
                "tox.ini": "[testenv]\nsetenv =\n DJANGO_SETTINGS_MODULE = tests.site\n KEY = x\n"
                "commands = coverage run ./runtests.py",
                "runtests.py": "",
            },
            "-e .",
            ". .venv/bin/activate && DJANGO_SETTINGS_MODULE=tests.site python ./runtests.py",
        ),
    ],
)
def test_pip_installs_what_the_tests_are_known_to_use(guess, files, installed, check):
    policy = guess(PACKAGE | files)

    assert (policy.setup[-1], runs(policy)) == (f".venv/bin/pip install {installed}", [check])
    assert ("pip>=25.1" in policy.setup[1]) == ("--group" in installed)


@pytest.mark.parametrize(
    "ignored",
    [
        {"on": "schedule"},
        {"on": "{push: {tags: ['v*']}}"},
        {"runs_on": "windows-latest"},
        {"on": "[broken"},
    ],
)
def test_only_workflows_that_check_a_change_on_linux_teach(guess, ignored):
    assert runs(guess(PACKAGE | workflow(["pytest -m other"], **ignored))) == [PYTEST]


def test_a_python_linter_is_a_check_where_it_is_pinned_and_only_looks(guess):
    ci = workflow(["uv run ruff check .", "uv run ruff format .", "uv run mypy", "uv run pytest"])

    policy = guess(PACKAGE | ci | {"pyproject.toml": GROUPS, "uv.lock": LOCKED})

    assert policy.setup == ["uv sync --locked --compile-bytecode --group=tests"]
    assert runs(policy) == [". .venv/bin/activate && ruff check .", PYTEST]


def test_poetry_installs_an_optional_test_group(guess):
    manifest = (
        "[tool.poetry.group.test]\noptional = true\n[tool.poetry.group.docs]\noptional = true"
    )

    [install] = guess(PACKAGE | {"pyproject.toml": manifest, "poetry.lock": LOCKED}).setup

    assert install.endswith("poetry install --no-interaction --with=test")


def test_a_package_manager_that_the_host_lacks_is_fetched_and_a_compiler_is_named(guess):
    files = PACKAGE | package({"test": "jest"}, packageManager="pnpm@9.1.0+sha1.0")

    policy = guess(files | {"uv.lock": "", "go.mod": ""}, lacking=("uv", "pnpm", "go"))

    assert policy.setup[1:4] == [
        ".tools/venv/bin/uv sync --locked --compile-bytecode",
        ".tools/venv/bin/uv pip install pytest",
        "npx --yes --package=pnpm@9.1.0 pnpm install --no-lockfile",
    ]
    assert guess.notes.endswith("PATH lacks: go.")


@pytest.mark.parametrize(
    ("files", "install"),
    [
        ({"package-lock.json": ""}, "npm install --no-save"),
        ({"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile"),
        ({"yarn.lock": ""}, "yarn install --frozen-lockfile"),
        ({"yarn.lock": "", ".yarnrc.yml": "yarnPath: a"}, "yarn install --immutable"),
        ({"bun.lock": ""}, "bun install --frozen-lockfile"),
        (
            {"yarn.lock": "", "package-lock.json": "", **workflow(["npm ci"])},
            "npm install --no-save",
        ),
    ],
)
def test_the_lock_file_chooses_the_package_manager(guess, files, install):
    policy = guess({"package.json": '\ufeff{"scripts": {"test": "jest"}}'} | files)

    assert (policy.setup, runs(policy)) == ([install], [f"{install.split()[0]} run test"])


@pytest.mark.parametrize(
    ("scripts", "checks"),
    [
        ({"test": 'echo "Error: no test specified" && exit 1'}, []),
        ({"lint": "eslint .", "test": "jest"}, ["npm run lint", "npm run test"]),
        ({"lint": "eslint .", "test": "npm run lint && jest"}, ["npm run test"]),
        ({"lint": "eslint --fix .", "test": "jest"}, ["npm run test"]),
        ({"lint": "run-s lint:*", "lint:style": "prettier -w ."}, []),
        ({"lint": 'concurrently "npm:style"', "style": "biome check --write"}, []),
        ({"lint": "oxfmt src", "lint:check": "oxfmt --check src"}, ["npm run lint:check"]),
        ({"test": "jest --watch", "test:ci": "jest"}, ["npm run test:ci"]),
        ({"test": "jest --watchAll=false"}, ["npm run test"]),
        ({"test": "mocha -w test"}, [LOCAL_TOOLS + "mocha test"]),
        ({"test": "jest -u"}, [LOCAL_TOOLS + "jest"]),
        ({"pretest": "npm run lint", "lint": "xo --fix", "test": "ava"}, [LOCAL_TOOLS + "ava"]),
        ({"test": "react-scripts test"}, ["CI=true npm run test"]),
        ({"test": "jest && karma start", "test:unit": "jest"}, ["npm run test:unit"]),
        ({"test": "nodemon --exec mocha"}, []),
    ],
)
def test_no_check_rewrites_files_or_watches(guess, scripts, checks):
    assert runs(guess(package(scripts))) == checks


def test_a_script_is_followed_into_the_packages_of_a_workspace(guess):
    root = package({"lint": "turbo run lint", "test": "jest"}, workspaces=["web"])

    assert runs(guess(root | package({"lint": "eslint --fix"}, "web/"))) == ["npm run test"]
    assert "`lint` is no check: it rewrites files" in guess.notes


def test_ci_says_whether_to_build_first_and_whether_to_lint(guess):
    scripts = package({"build": "tsc", "lint": "eslint .", "test": "jest"})

    policy = guess(scripts | workflow(["npm ci", "npm run build", "npm test"]))

    assert (policy.setup[1:], runs(policy)) == (["npm run build"], ["npm run test"])


@pytest.mark.parametrize(
    ("other", "check"),
    [
        ({}, "CI=true pnpm --recursive run test"),
        ({"test": "echo no test specified && exit 1"}, "(cd packages/a && pnpm run test)"),
    ],
)
def test_a_workspace_with_no_script_of_its_own_tests_its_packages(guess, other, check):
    files = package({}) | package({"test": "jest"}, "packages/a/") | package(other, "packages/b/")

    assert runs(guess(files | {"pnpm-workspace.yaml": "packages: ['packages/*']"})) == [check]


def test_cmake_gets_the_test_switch_and_the_options_that_every_ci_job_turns_on(guess):
    names = ("A_BUILD_TESTS", "A_WITHOUT_TESTS", "UTILS", "CROSS", "VALGRIND", "STACK")
    options = "".join(f'option({name} "Help" OFF)\n' for name in names)
    ci = workflow(
        ['O="-DUTILS=ON -DSTACK=ON -DVALGRIND=ON"', 'O="-DSTACK=OFF"', "cmake .. $O"],
        ["cmake -DUTILS=ON -DCROSS=ON -DSTACK=ON -DVALGRIND=ON ."],
    )

    policy = guess({"CMakeLists.txt": options + "enable_testing()", "Makefile": "test:\n"} | ci)

    assert policy.setup == ["cmake -S . -B build -DA_BUILD_TESTS=ON -DUTILS=ON", BUILD]
    assert (runs(policy), policy.keep) == ([CTEST], ["/build/"])


@pytest.mark.parametrize(
    ("files", "checks"),
    [
        (
            {"CMakeLists.txt": "include(CTest)", "configure.ac": "", "Makefile.am": "TESTS = a"},
            [CTEST],
        ),
        ({"CMakeLists.txt": "", "Makefile": "check: all\n"}, ["make check"]),
        ({"meson.build": "test('a', a)"}, ["meson test -C build --print-errorlogs"]),
        ({"configure.ac": "", "Makefile.am": "TESTS = a"}, ["make -C build check"]),
        ({"configure": "", "Makefile.in": "test: a\n"}, ["make test"]),
        ({"Cargo.toml": "", "Cargo.lock": ""}, ["cargo test --workspace --locked"]),
        (
            {"Cargo.toml": "", **workflow(["cargo test --all-features"])},
            ["cargo test --workspace --all-features"],
        ),
        (
            {"Cargo.toml": "", **workflow(["cargo test -F nightly"], ["cargo test"])},
            ["cargo test --workspace"],
        ),
        ({"go.mod": ""}, ["go vet ./...", "go test ./..."]),
        (
            {"go.work": "use (\n\t./a\n\t./b\n)", **workflow(["go test -short -race ./..."])},
            ["go test -short ./a/... ./b/..."],
        ),
        ({"pom.xml": "", "mvnw": ""}, ["./mvnw --batch-mode verify"]),
        ({"pom.xml": "", **workflow(["mvn -B test"])}, ["mvn --batch-mode test"]),
        ({"build.gradle.kts": ""}, ["gradle --no-daemon check"]),
        ({"requirements.txt": "", "Makefile": "check:\n"}, [". .venv/bin/activate && make check"]),
        ({"Makefile": "test: fmt\n\t./t\nfmt:\n\tgofmt -w .\ncheck:\n\t./t\n"}, ["make check"]),
        ({"justfile": "test *args:\n  ./t {{args}}\n"}, ["just test"]),
        ({"Taskfile.yml": "tasks: {test: {cmds: [./t]}}"}, ["task test"]),
        ({"scripts/test": "#!/bin/sh\n"}, ["./scripts/test"]),
        (PACKAGE | package({"format": "prettier -w ."}), [PYTEST]),
        (
            {"backend/go.mod": "", "examples/a/Cargo.toml": ""} | package({"test": "jest"}, "web/"),
            ["cd backend && go vet ./...", "cd backend && go test ./...", "cd web && npm run test"],
        ),
    ],
)
def test_each_build_system_is_checked_by_its_suite(guess, files, checks):
    assert runs(guess(files)) == checks


def test_finding_no_checks_does_not_waive_them(guess):
    assert guess({"Makefile": "test := 1\n"}).checks is None


def test_the_timeouts_leave_the_worker_most_of_an_hour(guess):
    files = PACKAGE | package({"lint": "xo", "test": "ava"}) | {"go.mod": "", "Cargo.toml": ""}

    timeouts = [check.timeout for check in guess(files).checks]

    assert len(timeouts) == 6 and all(timeouts) and sum(timeouts) <= 20 * 60


def test_nothing_that_is_tracked_is_kept(guess):
    files = package({"test": "jest"}) | {"CMakeLists.txt": "enable_testing()", "yarn.lock": ""}
    tracked = ("build/notes", "test/node_modules/a.js", ".yarn/cache/a.zip", ".pnp.cjs")

    policy = guess(files | {".yarnrc.yml": "yarnPath: a"} | dict.fromkeys(tracked, ""))

    assert policy.keep == [
        "/node_modules/",
        "/.yarn/unplugged/",
        "/.yarn/install-state.gz",
        "/build-2/",
    ]


def test_what_make_compiles_beside_the_sources_is_kept_out_of_commits(guess):
    rules = "test: quick\nquick: t.c\n\t$(CC) $< -o t/$@\n\t./t/$@\n"

    assert guess({"Makefile": rules, "t.c": ""}).keep == ["*.o", "*.a", "/t/quick"]


def test_a_broken_manifest_is_named(guess):
    with pytest.raises(InputError, match=r"package\.json: is not valid JSON"):
        guess({"package.json": "{"})


@pytest.mark.parametrize("in_ci", [True, False])
def test_a_make_file_that_tests_as_it_builds_is_the_check_if_ci_runs_it(guess, in_ci):
    files = {"Makefile": "all: trial\ntrial: a.c\n\tcc -o $@ a.c\n\t./$@\n", "a.c": ""}
    policy = guess(files | ({".travis.yml": "script: make\n"} if in_ci else {}))
    assert runs(policy) == (['make -j"$(nproc)" all'] if in_ci else [])


def test_a_switch_that_turns_on_more_local_tests_is_taken_from_tox(guess):
    variables = "setenv =\n  SLOW_TESTS = 1\n  NETWORK_TESTS = 1\n  TEST_TOKEN = abc\n"
    [run] = runs(guess(PACKAGE | {"tox.ini": f"[testenv]\n{variables}commands = pytest\n"}))
    assert [name for name in ("SLOW_TESTS=1", "NETWORK", "TOKEN") if name in run] == [
        "SLOW_TESTS=1"
    ]
