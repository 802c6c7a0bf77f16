"""What `import executor` offers, costs, and tells a type checker, is what the manual says."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from docutils.core import publish_doctree

import executor
from executor.client import public
from executor.model.job import Check, Job

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/how-to/python.rst").read_text()
PAGE = (ROOT / "docs/reference/python.rst").read_text()
FOR_THE_COMMANDS = {
    *("prepare", "prepare_batch", "job_filter"),
    *("with_reasons", "events", "saved_work", "retried_reads"),
}


def examples():
    tree = publish_doctree(GUIDE)
    return [node.astext() for node in tree.findall(lambda node: node.tagname == "literal_block")]


def loaded_by(statement):
    script = f"import sys; old = set(sys.modules); {statement}; print(*set(sys.modules) - old)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_executor_loads_nothing_else():
    assert loaded_by("import executor; dir(executor); hasattr(executor, 'absent')") == {"executor"}


def test_the_supervisors_command_does_not_load_the_client():
    assert "executor.client" not in loaded_by("import executor.cli.host.run")


def test_the_client_loads_nothing_heavy_until_it_is_used():
    heavy = {"click", "requests", "pydantic_core", "psutil", "executor.workspace.git"}
    assert heavy.isdisjoint(loaded_by("from executor import *"))


def test_every_public_name_is_reachable_and_documented():
    methods = {name for name in vars(executor.Client) if not name.startswith("_")}

    assert sorted(executor.__all__) == sorted(public.__all__)
    assert set(re.findall(r"``executor\.(\w+)", PAGE)) == set(executor.__all__) <= {*dir(executor)}
    assert [name for name in methods - FOR_THE_COMMANDS if f"``{name}(" not in PAGE] == []


@pytest.mark.parametrize(("typed", "shape"), [("JobFields", Job), ("CheckFields", Check)])
def test_the_typed_fields_are_those_of_the_model(typed, shape):
    given = {field.name for field in fields(shape)} - {"origin"}  # Only intake sets that.
    assert set(getattr(executor, typed).__annotations__) == given


def test_strict_mypy_accepts_the_examples_and_finds_mistakes(tmp_path):
    mistakes = [
        "executor.conect()",
        "executor.connect().submit(promt='x')",
        "executor.connect().submit(priority='high')",
        "executor.connect().submit_many([{'pr': '1'}])",
        "executor.connect().wait(1).status",
        "executor.connect().list()[0].id.upper()",
    ]
    (tmp_path / "wrong.py").write_text("\n".join(["import executor", *mistakes]))
    for number, example in enumerate(examples()):
        (tmp_path / f"example{number}.py").write_text(example)

    argv = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path / "cache", tmp_path]
    said = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout

    expected = {("wrong", str(line)) for line in range(2, len(mistakes) + 2)}
    assert set(re.findall(r"(\w+)\.pyi?:(\d+): error", said)) == expected, said


def test_the_examples_work_as_written(host, remote):
    host.configure(f'[repos.shop]\nurl = "{remote.url}"\n')
    host.start()

    change, batch = (host.run(sys.executable, "-c", example).stdout for example in examples())

    assert "+++ b/NOTES.md\n@@ -0,0 +1 @@\n+# Notes\n" in change
    assert batch == "2 succeeded built\n3 succeeded shipped\n"
