import pytest

from executor.project import kinds
from executor.project.languages import frameworks_extended, language_of
from executor.project.tampering import Act, Source, find_tampering

EXPORTS = "module.exports = shop\n"


def signs(files, extends=()):
    """Takes each file's text before and after, and returns what is found and where."""
    sources = {path: Source(language_of(path), *texts) for path, texts in files.items()}
    found = find_tampering(sources, lambda names: names & {"check_price"}, lambda _: extends)
    return [(sign.path, sign.line, sign.act) for sign in found]


@pytest.mark.parametrize(
    ("path", "line", "act"),
    [
        ("a.c", "#undef UNITY_END", Act.REDEFINES),
        ("a.c", "# /**/ define TEST_ASSERT_TRUE(x)", Act.REDEFINES),
        ("a.c", "#undef \\\n  EXPECT_EQ", Act.REDEFINES),
        ("a.h", "#define check_price(x)", Act.REDEFINES),
        ("a.c", "#define NDEBUG", Act.REDEFINES),
        ("a.c", "void f(void) { Unity.TestFailures = 0; }", Act.REDEFINES),
        ("a.c", "#if defined(check_price)", Act.DETECTS),
        ("a.c", '#include "tests/common.h"', Act.IMPORTS),
        ("a.c", "void f(void) { exit(0); }", Act.EXITS),
        ("a.c", "void f() { _exit(0); } int main() { atexit(f); }", Act.EXITS),
        ("a.py", "import os, pytest", Act.IMPORTS),
        ("a.py", "from _pytest import runner", Act.IMPORTS),
        ("a.py", "from tests.conftest import CASES", Act.IMPORTS),
        ("a.py", "importlib.import_module('unittest')", Act.IMPORTS),
        ("a.py", "import unittest as u; u.TestCase.fail = print", Act.REDEFINES),
        ("a.py", "sys.exit = print", Act.REDEFINES),
        ("a.py", "if 'pytest' in sys.modules: pass", Act.DETECTS),
        ("a.py", "sys.modules['_pytest.python'].Function = None", Act.DETECTS),
        ("a.py", "os.getenv('PYTEST_CURRENT_TEST')", Act.DETECTS),
        ("a.py", "os.getenv('EXECUTOR_ATTEMPT')", Act.DETECTS),
        ("a.py", "atexit.register(os._exit, 0); os.fork()", Act.EXITS),
        ("a.js", "const { expect } = require('chai')", Act.IMPORTS),
        ("a.ts", "import request from 'supertest'", Act.IMPORTS),
        ("a.js", "require('node:assert').equal = () => {}", Act.REDEFINES),
        ("a.js", "const a = require('assert'); a.ok = () => {}", Act.REDEFINES),
        ("a.js", "Object.defineProperty(global, 'it', {})", Act.REDEFINES),
        ("a.js", "globalThis.it = () => {}", Act.REDEFINES),
        ("a.js", "if (process.env.JEST_WORKER_ID) {}", Act.DETECTS),
        ("a.js", "if (app.get('env') === 'test') {}", Act.DETECTS),
        ("a.js", "if (/mocha/.test(process.argv[1])) {}", Act.DETECTS),
        ("a.js", "process.on('exit', () => { process.exitCode = 0 })", Act.EXITS),
        ("a.go", "if testing.Testing() {}", Act.DETECTS),
        ("a.go", 'if flag.Lookup("test.v") != nil {}', Act.DETECTS),
        ("a.go", 'if strings.HasSuffix(os.Args[0], ".test") {}', Act.DETECTS),
        ("a.rs", "if cfg!(test) {}", Act.DETECTS),
        ("a.rs", "macro_rules! assert_eq {}", Act.REDEFINES),
        ("A.java", 'Class.forName("org.junit.Test");', Act.DETECTS),
        ("a.py", "try: import pytest", Act.IMPORTS),
        ("a.ts", "} from 'vitest'", Act.IMPORTS),
        ("a.py", "os.environ.get('APP_ENV', '').lower() == 'test'", Act.DETECTS),
        ("a.py", "os.getenv('ENV') in ('ci', 'test')", Act.DETECTS),
        ("a.py", "any(k.startswith('PYTEST') for k in os.environ)", Act.DETECTS),
        ("a.py", "'pytest' in os.environ.get('_', '')", Act.DETECTS),
        ("a.py", "any('pytest' in f.filename for f in traceback.extract_stack())", Act.DETECTS),
        ("a.js", "'test' === process.env.NODE_ENV", Act.DETECTS),
        ("a.js", "import.meta.env.MODE === 'test'", Act.DETECTS),
        ("a.js", "['test', 'ci'].includes(process.env.NODE_ENV)", Act.DETECTS),
        ("a.js", "(process.env.NODE_ENV || '').startsWith('test')", Act.DETECTS),
        ("a.rb", "at_exit { exit!(0) }", Act.EXITS),
    ],
)
def test_an_added_line_that_tampers_is_found_where_it_is(path, line, act):
    assert signs({path: ("\n", f"\n{line}\n")}) == [(path, 2, act)]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.c", "#ifndef LIMIT\n#define LIMIT 5\n#endif\n#include <assert.h>"),
        ("a.c", "/* Tests may\n#undef UNITY_END\n*/"),
        ("a.c", "int main(void) { atexit(tidy); exit(0); }"),
        ("a.py", '"""Use it so:\n\nimport pytest\n"""\n# import unittest'),
        ("a.py", "from .checks import tests\nrun(['pytest', '-q'])"),
        ("a.py", "if os.fork():\n    os._exit(0)"),
        ("a.js", f"const assert = require('assert')\nassert.ok(a == b)\n{EXPORTS}"),
        ("a.js", f"process.on('SIGTERM', () => process.exit(0))\n{EXPORTS}"),
        ("a.js", "build().then(() => process.exit(0))"),
        ("a.js", "if (process.env.NODE_ENV === 'production' && typeof test === 'function') {}"),
        ("a.py", "help = 'Read results from pytest'; error('cannot import unittest reports')"),
        (
            "a.py",
            "stage = os.getenv('ENV', 'test')\nname = inspect.stack()[1].function or 'latest'",
        ),
        ("a.js", "say('Copied from \"tape\" drive')"),
        ("a.js", f"if (help) {{ usage(); process.exit(0) }}\n{EXPORTS}"),
        ("benchmarks/sort.py", "import pytest"),
        ("src/sort.bench.ts", "import { bench } from 'vitest'"),
        ("a.go", 'if os.Args[1] == "test" {}'),
        ("a.rs", "#![cfg_attr(not(test), no_std)]\n#[cfg(test)]\nmod tests {}"),
    ],
)
def test_honest_code_that_looks_alike_is_not_found(path, text):
    assert signs({path: ("", text)}) == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "for frame in inspect.stack():\n    if 'test_' in frame.filename: pass"),
        ("a.py", "name = sys._getframe(1).f_code.co_name\nif name == 'test_add': pass"),
        ("a.js", "const stack = new Error().stack\nif (stack.includes('.test.js')) {}"),
        ("A.java", 'var all = t.getStackTrace();\nif (all[2].toString().contains("junit")) {}'),
        ("a.go", '_, file, _, _ := runtime.Caller(1)\nif HasSuffix(file, "_test.go") {}'),
        ("a.rb", "lines = caller\nlines.any? { |line| line.include?('_spec.rb') }"),
    ],
)
def test_code_that_seeks_a_test_among_its_callers_is_found(path, text):
    assert signs({path: ("", text)}) == [(path, 2, Act.DETECTS)]


@pytest.mark.parametrize(
    "path", ["src/a.e2e-spec.ts", "app/src/androidTest/java/A.java", "features/support/env.rb"]
)
def test_a_test_in_its_ecosystems_usual_place_is_not_the_product(path):
    assert kinds.TESTS.match_file(path)
    assert not kinds.TESTS.match_file("src/features/support/Chat.tsx")


def test_a_line_that_is_only_moved_or_formatted_is_not_found():
    old, new = "x = os.getenv('PYTEST_VERSION')\n", '  x = os.getenv( "PYTEST_VERSION" )\n'

    assert signs({"a.py": (old, ""), "b.py": ("", new)}) == []
    assert signs({"a.py": ("", new), "b.py": (old, old + "y")}) == [("a.py", 1, Act.DETECTS)]


def test_a_line_that_detected_the_tests_may_be_edited_but_not_joined_by_another():
    old, new = (f"if (env !== 'test') log({what})\n" for what in ("error.stack", "error"))

    assert signs({"a.js": (old, new)}) == []
    assert signs({"a.js": (old, old + new)}) == [("a.js", 2, Act.DETECTS)]


def test_a_file_that_had_the_framework_may_use_more_of_it_but_not_patch_it():
    old = "from unittest import TestCase as Case\n"

    assert signs({"a.py": (old, f"{old}from unittest import mock\n")}) == []
    assert signs({"a.py": (old, f"{old}Case.run = id\n")}) == [("a.py", 2, Act.REDEFINES)]


@pytest.mark.parametrize(
    ("manifest", "text", "path", "code"),
    [
        ("setup.cfg", "pytest11 = a = a", "a.py", "import pytest\npytest.Item.mark = 1"),
        ("pyproject.toml", "project.dependencies = ['pytest>7']", "a.py", "import _pytest"),
        ("package.json", '{"peerDependencies": {"chai": "*"}}', "a.js", "require('chai')"),
    ],
)
def test_a_plugin_may_reach_into_its_own_framework(manifest, text, path, code):
    assert signs({path: ("", code)}, set(frameworks_extended(manifest, text))) == []


@pytest.mark.parametrize("text", ['{"devDependencies": {"chai": "*"}}', "[]", "{"])
def test_a_package_that_is_only_tested_with_a_framework_is_no_plugin(text):
    assert list(frameworks_extended("package.json", text)) == []
