"""This module tells a test from what lies beside it: a helper, or the very code that it tries.

It judges by names and text. A doubt is settled towards one more run of the checks, which costs
time and flags nothing by itself.
"""

import posixpath
import re
import sys

from executor.project import manifests
from executor.project.kinds import patterns

CODE = patterns("""
    *.py *.js *.[cm]js *.[jt]sx *.ts *.[cm]ts *.node *.so *.c *.cc *.cpp *.h *.hpp *.inc *.go *.rs
    *.java *.kt *.rb *.php
""")
# No project keeps its product in these, whereas `django/test/` and `lib/spec/` are products.
ONLY_TESTS = patterns("""
    /test/ /spec/ /t/ tests/ Tests/ testsuite/ e2e/ cypress/ __tests__/ __mocks__/ **/src/test/
    *_test.go *.test.* *.test-d.* *.spec.*
""")
PYTHON_TEST_NAME = re.compile(r"test.*\.py|.*_tests?\.py")
DECLARES_TESTS = re.compile(
    r"""^\s*(async\ )?def\ test | ^\s*(RSpec\.)?(describe|it|test|suite)(\.\w+)?[(\ ]\s*["'`[A-Z]
      | ^func\ (Test|Benchmark|Fuzz|Example) | @Test\b | \#\[(\w+::)?test\b | \b\w*TEST\w*\(""",
    re.MULTILINE | re.VERBOSE,
)
# Code with which one test file can end the run, or change the tests in other files.
REACHES_OTHER_TESTS = re.compile(
    r"""\.only\b | \bf(describe|it)\( | \b_?[eE]xit\b | \b(abort|kill|reallyExit)\( | \batexit\b
      | \bTestMain\b | ^func\ init\( | \bpytest_\w+ | \b_pytest\b | \bsys\.(modules|path)\b
      | \bbuiltins\b | \brequire\.cache\b | \b(exec\w*|eval)\( | \bexitCode\b | \bautouse\b
      | \bexports\b | ^export\b | \b(prototype|__dict__|globalThis|Reflect)\b
      | \b(this\.(parent|test|suites)|request\.(session|config|node))\b
      | (?<!monkeypatch\.)\b(setattr|delattr|globals|vars|Object\.(assign|define\w+))\(
      | \.start\(\) | \b(write\w*|unlink\w*|remove|rm\w*)\(
      | ((?<!\bself)(?<!\bthis)\.[\w$]+ | \])\ *[-+|]?=(?![=>])  # It assigns to part of something.
      | ^(?!describe|it\b|test|suite|TEST)[\w$.]+\(  # It calls something as it is loaded.
    """,
    re.MULTILINE | re.VERBOSE,
)
# Python finds a module at the top of the project before it finds the one that a runner imports.
TOP_MODULE = re.compile(r"(?:src/)?(\w+)(?:\.py|/__init__\.py)")
RUNNER_MODULES = sys.stdlib_module_names | {
    *("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "coverage")
}


def stands_alone(path: str, text: str) -> bool:
    """Says whether a new file among the tests leaves the other tests as they were.

    A new helper may not: an import or an include can find it before the file that it meant.
    """
    name = posixpath.basename(path)
    if name == "__init__.py":
        return not text.strip()
    if name.startswith(".") or "." not in name or REACHES_OTHER_TESTS.search(text):
        return False
    is_manifest = manifests.is_mixed(path) and not CODE.match_file(name)
    return not (is_manifest or is_other_code(path, text))


def is_other_code(path: str, text: str) -> bool:
    """Says whether a file holds code and no test, so that it is a helper or the code under test."""
    name = posixpath.basename(path)
    is_collected = not name.endswith((".py", ".h", ".hpp", ".inc")) or PYTHON_TEST_NAME.fullmatch(
        name
    )
    return CODE.match_file(name) and not (is_collected and DECLARES_TESTS.search(text))


def shadows_runner(path: str) -> bool:
    """Says whether a new file could be imported in place of a module that a test runner needs."""
    return bool((module := TOP_MODULE.fullmatch(path)) and module[1] in RUNNER_MODULES)
