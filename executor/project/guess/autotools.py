"""This module guesses for a project with a `configure` script, or with Autoconf's input for one."""

import re

from executor.project.guess.project import CPUS, Part, Project
from executor.project.guess.workflows import Habits

# What `autoreconf --install` writes beside the sources.
GENERATED = """/configure /configure~ /aclocal.m4 /autom4te.cache/ Makefile.in config.h.in
    config.h.in~ compile config.guess config.sub depcomp install-sh ltmain.sh missing test-driver
    ar-lib libtool.m4 lt*.m4 /INSTALL"""


def guess(project: Project, habits: Habits) -> Part | None:
    if not project.has("configure", "configure.ac"):
        return None
    part = Part(programs=["make"])
    if not project.has("configure"):
        part.programs.append("autoreconf")
        part.setup.append("autoreconf --install")
        part.keep += GENERATED.split()
    if project.has("Makefile.am"):  # Only Automake is sure to build outside the sources.
        folder = project.build_folder()
        part.setup.append(f"mkdir -p {folder} && cd {folder} && ../configure")
        part.keep.append(f"/{folder}/")
        make, rules = f"make -C {folder}", project.text(*project.matching("Makefile.am"))
        targets = ["check"] if re.search(r"(?m)^\s*(TESTS\b|check-local *:)", rules) else []
    else:
        part.setup.append("./configure")
        part.keep += ["/Makefile", "/config.status", "/config.log", "/config.h", "*.o"]
        make, rules = "make", project.text("Makefile.in", "Makefile")
        targets = re.findall(r"(?m)^(check|test) *:", rules)
    part.setup.append(f"{make} -j{CPUS}")
    part.tests = {f"make {target}": f"{make} {target}" for target in targets[:1]}
    return part
