"""This module sorts a repository's files by their names, as the common ecosystems use them.

Patterns are as in `.gitignore`.
"""

from collections.abc import Callable, Container

from pathspec import GitIgnoreSpec


def patterns(text: str) -> GitIgnoreSpec:
    """Compiles patterns that are separated by white space."""
    return GitIgnoreSpec.from_lines(text.split())


# Tests, with their fixtures and snapshots. Adding one leaves the others as they were.
TESTS = patterns("""
    test/ tests/ Tests/ testsuite/ spec/ e2e/ cypress/ /t/ __tests__/ __mocks__/ __snapshots__/
    __fixtures__/ fixtures/ testdata/ test_data/ test-data/ snapshots/ golden/ integration_tests/
    test_* test-* test.* tests.* *_test.* *_tests.* *-test.* *.test.* *.test-d.* *.spec.* *_spec.*
    *_unittest.* *Test.java *Tests.java *IT.java *Test.kt *.snap *.golden *.expected *.bats
    *.e2e-spec.* **/src/*Test/java/ **/src/*Test/kotlin/ **/src/testFixtures/ /features/support/
    /features/step_definitions/ *.feature
    !*.md !*.rst /test/**/*.md /tests/**/*.md /tests/**/*.rst
""")

# Code that is neither shipped nor a test, and may well use a test framework.
BESIDE_THE_PRODUCT = patterns("""
    /bench/ /benches/ benchmarks/ /examples/ /docs/ *.bench.* *.stories.*
""")

# A test runner, linter or package manager reads these unasked, so even adding one counts.
RUNNER_SETTINGS = patterns("""
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py
    sitecustomize.py usercustomize.py *.pth .coveragerc .flake8 ruff.toml .ruff.toml mypy.ini
    .mypy.ini pyrightconfig.json .pylintrc pylintrc pip.conf uv.toml poetry.toml
    .pre-commit-config.yaml *.dist-info/ *.egg-info/ *.pyc .python-version
    .gitattributes .env .env.test* .nvmrc .node-version .tool-versions
    .mocharc* mocha.opts jest.config.* jest.setup.* vitest.* vite.config.* ava.config.* .taprc
    setupTests.* karma.conf.* playwright.config.* cypress.config.* .nycrc* nyc.config.* .c8rc*
    .babelrc* babel.config.* .eslintrc* .eslintignore eslint.config.* biome.json*
    .prettierrc* .prettierignore prettier.config.* tsconfig*.json .npmrc .yarnrc* .pnpmfile.*
    pnpm-workspace.yaml bunfig.toml turbo.json nx.json lerna.json
    .cargo/ .config/nextest.toml clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml build.rs
    rust-toolchain rust-toolchain.toml go.work .golangci.*
    .mvn/ gradle.properties settings.gradle* gradle/wrapper/ buildSrc/ junit-platform.properties
    CTestCustom.cmake* CTestConfig.cmake CTestTestfile.cmake CMakePresets.json
    CMakeUserPresets.json CMakeCache.txt .rspec .shellcheckrc
""")

CI_WORKFLOWS = patterns("""
    /.github/workflows/ /.github/actions/ /.gitea/workflows/ /.gitea/actions/ /.forgejo/workflows/
    /.gitlab-ci.yml /.circleci/ /.buildkite/ /.woodpecker* /.drone.yml /.travis.yml /.cirrus.yml
    /appveyor.yml /.appveyor.yml /azure-pipelines.yml /bitbucket-pipelines.yml Jenkinsfile
""")

# The folders into which each ecosystem installs dependencies, and the files that list those.
DEPENDENCIES = [
    (
        patterns("node_modules .yarn .pnp.* .pnpm-store"),
        patterns("""package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-*.yaml
                    bun.lock* .npmrc .yarnrc* .pnpmfile.* .nvmrc /patches/ /.yarn/"""),
    ),
    (
        patterns(".venv venv .tox .nox"),
        patterns("""*requirements*.txt *requirements*.in requirements/ constraints*.txt setup.py
                    pyproject.toml setup.cfg uv.lock poetry.lock pdm.lock pylock*.toml Pipfile*
                    tox.ini noxfile.py .python-version"""),
    ),
    (patterns("vendor .bundle"), patterns("go.mod go.sum Gemfile* *.gemspec composer.* Cargo.*")),
]

# Any of these can name a folder of the repository as a package to install.
PACKAGE_LISTS = patterns("""
    package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock *requirements*.txt
    requirements/ constraints*.txt pyproject.toml uv.lock poetry.lock pdm.lock pylock*.toml Pipfile*
""")

# These list sources by name, so a new source means an edit to one of them.
SOURCE_LISTS = patterns(
    "Makefile makefile GNUmakefile Makefile.* *.mk CMakeLists.txt *.cmake meson.build"
)

# These say what is built from the sources. Output that they no longer ask for stays on disk.
BUILD_FILES = SOURCE_LISTS + patterns("""
    configure configure.ac pom.xml *.gradle *.gradle.kts tsconfig*.json MANIFEST.in *.lock *-lock.*
""")

# A build turns each of these into outputs of its own, and makes those again when it changes. What
# else it reads, such as a header or a schema, may have gone into outputs that it would leave alone.
COMPILED = patterns("*.c *.cc *.cpp *.cxx *.m *.mm *.s *.S *.rs *.go *.java *.kt *.scala")

# While these keep their times, uv takes its last build of the project for that of any sources.
PYTHON_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def outdated_by(
    changed: list[str], inputs: Container[str], *, rebuilding: bool
) -> Callable[[str], bool] | None:
    """Makes a test for whether a path that setup made may hold something that a change removed.

    Dependencies follow from their manifests, and from any other `inputs` that setup names. All
    else may be built from any source, and `rebuilding` outdates it in any case. Returns None where
    the change outdates nothing.
    """
    stale = [any(map(manifests.match_file, changed)) for _, manifests in DEPENDENCIES]
    other_input = any(
        path in inputs and not any(manifests.match_file(path) for _, manifests in DEPENDENCIES)
        for path in changed
    )
    if not (rebuilding or other_input or any(stale) or any(map(BUILD_FILES.match_file, changed))):
        return None

    def is_outdated(kept: str) -> bool:
        for (folders, _), is_stale in zip(DEPENDENCIES, stale, strict=True):
            if folders.match_file(kept):
                return is_stale or other_input
        return True

    return is_outdated
