"""This module guesses for a Meson project."""

import re

from executor.project.guess.project import Part, Project
from executor.project.guess.workflows import Habits

TEST_OPTION = re.compile(r"option\s*\(\s*'((?:(?:build|enable|with|unit)[-_]?)?tests?)'([^)]*)")


def guess(project: Project, habits: Habits) -> Part | None:
    if not project.has("meson.build"):
        return None
    folder, options = project.build_folder(), ""
    for name, rest in TEST_OPTION.findall(project.text("meson.options", "meson_options.txt")):
        if kind := re.search(r"'(boolean|feature)'", rest):
            options += f" -D{name}={'true' if kind[1] == 'boolean' else 'enabled'}"
    # Meson before 1.1 refuses to set up a folder twice. A build sets it up anew where needed.
    configure = f"test -f {folder}/build.ninja || meson setup {folder}{options}"
    part = Part(
        setup=[configure, f"meson compile -C {folder}"],
        keep=[f"/{folder}/"],
        programs=["meson", "ninja"],
    )
    if project.matching("/subprojects/*.wrap"):
        part.keep.append("/subprojects/packagecache/")
    if re.search(r"(?m)^\s*test\s*\(", project.text(*project.matching("meson.build"))):
        part.tests["meson test"] = f"meson test -C {folder} --print-errorlogs"
    return part
