"""A private installation of the executor, which a test can upgrade, break and remove."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import executor
from tests.support.waiting import until

SOURCE = Path(executor.__file__).parent
LIBRARIES = Path(sysconfig.get_path("purelib"))
PARSER = "tree_sitter*"
SCRIPT = "#!{python}\nfrom executor.cli.{module} import main\nmain()\n"


class Install:
    """A virtual environment that holds the package and the guard's parser.

    It borrows the other libraries from the tests' own environment.
    """

    def __init__(self, host):
        self.host, self.root = host, host.folder / "venv"
        self.packages = self.root / LIBRARIES.relative_to(sys.prefix)
        self.package = self.packages / "executor"
        self.install("1")

    def install(self, version):
        """Make the environment anew, as pipx and uv do, with a build that names this version."""
        venv.create(self.root, clear=True, symlinks=True)
        shutil.copytree(SOURCE, self.package)
        for each in LIBRARIES.glob(PARSER):
            shutil.copytree(each, self.packages / each.name)
        (self.packages / "borrowed.pth").write_text(f"{LIBRARIES}\n")
        for name, module in (("executor", "host"), ("executor-ctl", "ctl")):
            script = self.root / "bin" / name
            script.write_text(SCRIPT.format(python=self.root / "bin/python", module=module))
            script.chmod(0o755)
        self.edit("__init__.py", r'__version__ = ".*"', f'__version__ = "{version}"')

    def edit(self, name, pattern, text):
        file = self.package / name
        changed, count = re.subn(pattern, text, file.read_text(), count=1)
        assert count, pattern
        file.write_text(changed)

    def add_migration(self, statement):
        (self.package / "queue/db/migrations/9999_more.sql").write_text(f"{statement};\n")

    def ruin(self):
        """Overwrite every file of the package in place, and remove the rest."""
        for file in self.package.rglob("*"):
            if file.is_file():
                file.write_text("raise SystemExit('half replaced')")
        for each in (*self.packages.glob(PARSER), self.root / "bin"):
            shutil.rmtree(each)

    def start(self, *args):
        host = self.host
        with (host.folder / "supervisor.log").open("ab") as log:
            argv = [self.root / "bin/executor", "run", *args]
            process = subprocess.Popen(argv, env=host.env, stdout=log, stderr=log)
        host.supervisors.append(process)
        until(lambda: process.poll() is not None or host.status(), what="the supervisor")
        return process

    def ctl(self, *args, **options):
        return self.host.run(self.root / "bin/executor-ctl", *args, **options)
