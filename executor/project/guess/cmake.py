"""This module guesses for a CMake project, whose suite is what CTest runs."""

import re

from executor.project.guess.project import CPUS, Part, Project
from executor.project.guess.workflows import Habits

DECLARES_TESTS = re.compile(r"(?im)^\s*(enable_testing\s*\(|include\s*\(\s*CTest\s*\))")
OPTION = re.compile(r"(?im)^\s*\w*option\s*\(\s*(\w+)\s+(?:\"[^\"]*\"\s*(\w*))?")
TEST_SWITCH = re.compile(
    r"(?i)(\w+_)?((build|enable|with)_?(unit_?)?|unit_?)test(s|ing)?|([a-z0-9]+_)?test(s|ing)?"
)
# These need tools of their own, take long, or turn something off.
SPECIAL = re.compile(
    r"(?i)sanitiz|[amt]san|ubsan|valgrind|cover|fuzz|bench|qemu|cuda|doc|tidy|werror|install"
    r"|example|(^|_)(no|disable|skip|without)_"
)
ON = ("ON", "TRUE", "YES", "1")


def guess(project: Project, habits: Habits) -> Part | None:
    if not project.has("CMakeLists.txt"):
        return None
    folder = project.build_folder()
    text = project.text(*project.matching("/CMakeLists.txt /*/CMakeLists.txt /cmake/*.cmake"))
    declared = OPTION.findall(project.text("CMakeLists.txt", *project.matching("/cmake/*.cmake")))
    off = [name for name, default in declared if default.upper() not in ON]
    in_ci = _always_on(habits)
    wanted = [n for n in off if (n in in_ci or TEST_SWITCH.fullmatch(n)) and not SPECIAL.search(n)]
    # CTest's own switch is declared by no `option`, and some projects turn it off.
    wanted += ["BUILD_TESTING"] if "BUILD_TESTING" in text else []
    options = "".join(f" -D{name}=ON" for name in dict.fromkeys(wanted))
    build = f"cmake --build {folder} --parallel {CPUS}"
    part = Part(
        setup=[f"cmake -S . -B {folder}{options}", build], keep=[f"/{folder}/"], programs=["cmake"]
    )
    if DECLARES_TESTS.search(text):
        # The check builds too, so that a worker who runs it tests its own edits.
        ctest = f"ctest --test-dir {folder} --output-on-failure --no-tests=error"
        part.tests["ctest"] = f"{build} && {ctest}"
    return part


def _always_on(habits: Habits) -> set[str]:
    """Returns the options that every CI job which configures the project turns on."""
    jobs: dict[str, list[str]] = {c.job: [] for c in habits.ci if c.after("cmake") is not None}
    for command in habits.ci:
        # A script may gather the options in a variable first.
        jobs.get(command.job, []).extend([*command.words, *command.env.values()])
    turned_on = []
    for words in jobs.values():
        given = re.findall(r"-D ?(\w+)(?::BOOL)?=(\S+)", " ".join(words))
        ever_off = {name for name, value in given if value.upper() not in ON}
        turned_on.append({name for name, _ in given} - ever_off)
    return set.intersection(*turned_on) if turned_on else set()
