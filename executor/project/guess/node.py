"""This module guesses for a JavaScript project that npm, pnpm, Yarn or Bun installs."""

import posixpath
import re
import shlex
from dataclasses import dataclass

from executor.project.guess.node_scripts import MANAGERS, Scripts
from executor.project.guess.project import Part, Project, strings, table, unique
from executor.project.guess.workflows import Habits, read_yaml

LOCKS = {
    "pnpm": ("pnpm-lock.yaml",),
    "bun": ("bun.lock", "bun.lockb"),
    "yarn": ("yarn.lock",),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
# The first script of each row that is fit to be a check is taken.
TESTS = (
    "test",
    "test:ci",
    "test-ci",
    "test:run",
    "test:once",
    "test:unit",
    "test:node",
    "unit",
    "tests",
)
LINTS = (
    ("lint", "lint:check", "lint:ci", "check:lint"),
    ("typecheck", "type-check", "check-types", "check:types", "test:types", "types:check"),
)
WATCHES_OUTSIDE_CI = re.compile(r"(react-scripts|craco|react-app-rewired) test|vitest(?! (--)?run)")
BROWSER = re.compile(r"playwright test|cypress run|karma start|wdio")
YARN_OUTPUT = ["/.yarn/cache/", "/.yarn/unplugged/", "/.yarn/install-state.gz", "/.pnp.*"]


@dataclass(frozen=True)
class Manager:
    """Describes the project's package manager."""

    name: str
    call: str  # Its name, or a command that fetches it where the host has none.
    is_berry: bool  # Yarn 2 or later.


def guess(project: Project, habits: Habits) -> Part | None:
    if not project.has("package.json"):
        return None
    manager = _manager(project, habits)
    members = {
        folder: Scripts(project.json(f"{folder}/package.json")) for folder in _members(project)
    }
    scripts = Scripts(project.json("package.json"), members.values())
    part = Part(setup=[_install(project, habits, manager)], programs=[manager.call.split()[0]])
    part.keep = ["node_modules/", *(YARN_OUTPUT if manager.is_berry else ())]
    if project.matching("node_modules/"):  # A fixture has that name, so each real one is named.
        part.keep += [f"/{folder}/node_modules/" for folder in members]
    if manager.is_berry and not project.has("yarn.lock"):
        part.keep.append("/yarn.lock")
    in_ci = scripts.reached(
        *(n for c in habits.ci if c.folder == "." for n in scripts.called_by(c))
    )
    name, test = _test(scripts, manager, part.notes)
    if test := test or _test_members(members, manager, part.notes):
        part.tests[name or "test"] = test
    elif manager.name == "bun" and project.matching("*.test.* *.spec.* *_test.*"):
        part.tests["test"] = f"{manager.call} test"
    elif any("--test" in arguments for arguments in habits.calls("node")):
        part.tests["test"] = "node --test"
    covered = scripts.reached(name) if name and not scripts.fault(name) else []
    if part.tests and "build" not in covered and _needs_build(project, habits, scripts, members):
        has_own = "build" in scripts
        part.setup.append(f"{manager.call} run build" if has_own else _in_each(manager, "build"))
    for names in LINTS:
        # One that CI does not run may have been failing for years.
        offered = [n for n in names if n in scripts and (n in in_ci or not habits.ci)]
        if fit := [n for n in names if n in scripts and offered and not scripts.fault(n)]:
            part.lints |= {} if fit[0] in covered else {fit[0]: f"{manager.call} run {fit[0]}"}
        elif offered:
            part.notes.append(
                f"The script `{offered[0]}` is no check: it {scripts.fault(offered[0])}."
            )
    return part


def _manager(project: Project, habits: Habits) -> Manager:
    stated = "".join(strings(project.json("package.json").get("packageManager")))
    pinned = re.match(rf"({'|'.join(MANAGERS)})@(\d[\w.-]*)", stated)
    locked = [name for name, files in LOCKS.items() if project.has(*files)]
    used = [name for name in locked or LOCKS if habits.calls(name)]
    implied = ["pnpm"] if project.has("pnpm-workspace.yaml") else []
    if not locked and "npm" in used:
        used = ["npm"]
    name = pinned[1] if pinned else [*used, *locked, *implied, "npm"][0]
    version = pinned[2] if pinned else ""
    is_modern = project.has(".yarnrc.yml") or "__metadata:" in project.text("yarn.lock")
    is_berry = name == "yarn" and (not version.startswith("1.") if version else is_modern)
    # Yarn 1 refuses a project that pins a later one, unless the project holds that release.
    needs_fetching = is_berry and "yarnPath" not in project.text(".yarnrc.yml")
    if name == "npm" or (project.which(name) and not needs_fetching):
        return Manager(name, name, is_berry)
    if name == "pnpm" and not version:
        lock = re.search(r"lockfileVersion: '?(\d+)", project.text("pnpm-lock.yaml"))
        version = {"5": "7", "6": "8"}.get(lock[1] if lock else "", "10")
    package = "@yarnpkg/cli-dist" if needs_fetching else name
    if name == "yarn":
        version = (version or "4") if needs_fetching else "1"
    return Manager(name, f"npx --yes --package={package}@{version or 'latest'} {name}", is_berry)


def _install(project: Project, habits: Habits, manager: Manager) -> str:
    """Returns an install command that writes no lock file."""
    is_locked = project.has(*LOCKS[manager.name])
    if manager.name == "npm":
        asked = any("--legacy-peer-deps" in arguments for arguments in habits.calls("npm"))
        # `npm ci` would throw the kept modules away.
        option = "--no-save --legacy-peer-deps" if asked else "--no-save"
    elif manager.is_berry:
        option = "--immutable" if is_locked else "--no-immutable"
    elif is_locked:
        option = "--frozen-lockfile"
    else:
        option = "--no-save" if manager.name == "bun" else "--no-lockfile"
    return f"{manager.call} install {option}"


def _members(project: Project) -> list[str]:
    """Lists the folders of the workspace's packages."""
    listed = project.json("package.json").get("workspaces")
    pnpm = table(read_yaml(project.text("pnpm-workspace.yaml")))
    globs = strings([listed, table(listed).get("packages"), pnpm.get("packages")])
    manifests = [re.sub(r"^(!?)(\./)?(.*?)/?$", r"\1/\3/package.json", glob) for glob in globs]
    found = project.matching(" ".join([*manifests, "!**/node_modules/**"]))
    return [folder for folder in map(posixpath.dirname, found) if folder]


def _test(
    scripts: Scripts, manager: Manager, notes: list[str], folder: str = "."
) -> tuple[str | None, str | None]:
    """Returns the name of a package's test script, and a command that runs its tests once."""
    if not (offered := [name for name in TESTS if name in scripts]):
        return None, None
    # A browser needs a download of its own, so the tests that need none go first.
    name = min(
        offered, key=lambda n: (bool(BROWSER.search(scripts.text(n))), bool(scripts.fault(n)))
    )
    ci = "CI=true " if WATCHES_OUTSIDE_CI.search(scripts.text(name)) else ""
    if not (fault := scripts.fault(name)):
        return name, f"{ci}{manager.call} run {name}"
    if not (steps := " && ".join(scripts.harmless_steps(name))):
        notes.append(f"The script `{name}` is no check: it {fault}.")
        return None, None
    notes.append(f"The script `{name}` {fault}, so the check runs its steps without that.")
    if manager.is_berry:
        return name, f"{ci}{manager.call} exec {shlex.quote(steps)}"
    places = unique([".", posixpath.relpath(".", folder)])  # A workspace's tools lie at its root.
    path = "".join(f"$PWD/{posixpath.normpath(f'{up}/node_modules/.bin')}:" for up in places)
    return name, f'export {ci}PATH="{path}$PATH" && {steps}'


def _test_members(members: dict[str, Scripts], manager: Manager, notes: list[str]) -> str:
    """Returns a command that tests each package of a workspace."""
    found = {
        folder: _test(scripts, manager, notes, folder)[1] for folder, scripts in members.items()
    }
    tests = {folder: command for folder, command in found.items() if command}
    are_plain = {command.removeprefix("CI=true ") for command in tests.values()} == {
        f"{manager.call} run test"
    }
    others = [scripts for folder, scripts in members.items() if folder not in tests]
    # The manager's own loop also finds packages that are added later, but Yarn 1's skips none.
    can_loop = manager.name != "yarn" or manager.is_berry or not others
    if are_plain and can_loop and not any(scripts.declares("test") for scripts in others):
        return f"CI=true {_in_each(manager, 'test')}"
    return " && ".join(f"(cd {shlex.quote(folder)} && {test})" for folder, test in tests.items())


def _in_each(manager: Manager, script: str) -> str:
    loops = {
        "npm": "run --workspaces --if-present",
        "pnpm": "--recursive run",
        "yarn": "workspaces foreach --all --topological run"
        if manager.is_berry
        else "workspaces run",
        "bun": "run --filter '*'",
    }
    return f"{manager.call} {loops[manager.name]} {script}"


def _needs_build(
    project: Project, habits: Habits, scripts: Scripts, members: dict[str, Scripts]
) -> bool:
    """Says whether the tests use what `build` makes, and that leaves tracked files alone."""
    builders = [scripts] if "build" in scripts else [m for m in members.values() if "build" in m]
    if not builders or any(each.fault("build") for each in builders) or project.holds("dist"):
        return False
    jobs: dict[str, list[str]] = {}
    for command in habits.ci:
        jobs.setdefault(command.job, []).extend(scripts.called_by(command))
    for called in jobs.values():
        if tests := [at for at, name in enumerate(called) if name in TESTS]:
            return "build" in called[: tests[0]]
    # Packages of a workspace import one another by their built files.
    entries = (project.json(f"{folder}/package.json").get("main") for folder in members)
    sources = project.text(*project.matching("/test*/*.*js /test*/*.ts /test.*js")[:50])
    return bool(re.search(r"""["']\.\.?/dist\b""", sources)) or any(
        re.match(r"(\./)?(dist|build)/", entry) for entry in strings(list(entries))
    )
