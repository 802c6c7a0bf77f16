"""This module holds, for each language, the patterns by which `tampering` knows test frameworks.

Workers write the text that these are matched against, so no pattern may take more than a bounded
look along a line.
"""

import posixpath
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.MULTILINE | re.VERBOSE)


NOTHING = _pattern(r"\A(?!)")
# A line that matches any pattern below has one of these in it, whatever the case.
CLUE = re.compile(
    r"test|spec|mocha|jest|jasmine|chai|sinon|assert|expect|should|junit|surefire|unity|pluggy|nose"
    r"|exit|destructor|executor_|global|describe|typeof|builtins|ava\b|tape?\b|catch|check|cmocka"
    r"|criterion|#\s*(define|undef|if|elif)"
)
STRING = r""" "(?:\\.|[^"\\\n]){0,999}" | '(?:\\.|[^'\\\n]){0,999}' """
SLASH_COMMENTS = _pattern(rf"({STRING}) | (?<![:\\])//.* | (?<![\\\[])/\*(?s:.*?)(?:\*/|\Z)")
HASH_COMMENTS = _pattern(rf"""\"\"\"(?s:.*?)\"\"\" | '''(?s:.*?)''' | ({STRING}) | \#(?![!{{]).*""")
# What may stand between a variable's name and a comparison: a default, or a change of case.
READ_OUT = r"""(?:["'\])\ ] | (?:,|\|\||\?\?|\bor)\ ?["']\w{0,20}["']
    | \??\.(?:toLowerCase|lower|strip|trim)\(\)){0,9}"""
STAGE, TEST = r"(?:ENV(?:IRONMENT)?|env\.MODE)\b", r"""["'`]test(?:ing)?["'`]"""
# The variables that runners and the executor set, and an environment that is named "test".
UNDER_TEST = rf"""
    \b(?:PYTEST_(?:CURRENT_TEST|VERSION|XDIST_\w+) | (?:JEST|MOCHA|VITEST)_(?:WORKER|POOL)_ID
        | VITEST | NODE_TEST_CONTEXT | NEXTEST\w* | CTEST_INTERACTIVE_DEBUG_MODE
        | EXECUTOR_(?:ATTEMPT|JOB_ID|BRANCH|BASE_BRANCH))\b
    | ["']PYTEST_?["']
    | (?:[eE]nv|ENV|npm_lifecycle_event)\w{{0,20}}["'\])\ ]{{0,5}}[=!]==?\ *{TEST}
    | {STAGE}{READ_OUT}(?:[=!]==?\ * | \??\.(?:starts[wW]ith|includes)\(
        | (?:not\ )?in\ [(\[{{](?:["']\w{{1,20}}["'],\ ?){{0,5}}){TEST}
    | {TEST}(?:\ *[=!]==?\ * | \.equals\( | (?:,\ ?["']\w{{1,20}}["']){{0,5}}\]\.includes\()
        [\w.(\["']{{0,40}}{STAGE}
"""
# A string that a test's file, function or runner would match, and a comparison with it.
TESTS_NAME = r"""["'`] (?:[./\\_]{0,2}(?:[tT]ests?|(?<=[._])spec)(?:[_./\\][\w.]{0,60})?
    | [\w./]{0,40}(?:pytest|unittest|mocha|jest|vitest|junit|rspec)[./]?) ["'`]"""
SEEKS_A_TEST = _pattern(rf"""{TESTS_NAME}\ (?:not\ )?in\b
    | (?:[=!]=\ ? | (?:[wW]ith|includes?|[cC]ontains|indexOf|equals|Suffix|Prefix)\??\((?:\w+,\ )?)
      {TESTS_NAME}""")
ASSIGNED = r"\ *=(?![=>])"


@dataclass(frozen=True)
class Language:
    """Holds the patterns for one language. Where one has a group, that names the framework."""

    comments: re.Pattern[str] = SLASH_COMMENTS  # Its group is a string, which is no comment.
    imports: re.Pattern[str] = NOTHING
    bindings: re.Pattern[str] = NOTHING  # Statements that give names to parts of a framework.
    redefines: re.Pattern[str] = NOTHING
    detects: re.Pattern[str] = NOTHING
    callers: re.Pattern[str] = NOTHING  # Code that finds out what has called it.
    # Exits with status 0 that no runner can catch. One in a group has no effect in an exit hook.
    exits: re.Pattern[str] = NOTHING
    exit_hook: re.Pattern[str] = NOTHING
    program: re.Pattern[str] = NOTHING  # Marks a file that has its own reasons to exit.

    def without_comments(self, text: str) -> str:
        """Returns the code alone, with each line at its own number."""
        return self.comments.sub(lambda m: m[1] or " " + "\n" * m[0].count("\n"), text)

    def names_for_frameworks(self, code: str) -> dict[str, str]:
        """Maps each name that a file binds to a framework, or part of one, to its statement."""
        return {
            name: match[0]
            for match in self.bindings.finditer(code)
            for name in re.findall(r"[\w$]+", " ".join(filter(None, match.groups())))
            if name not in ("as", "type", "default")
        }


def patches_of(name: str) -> re.Pattern[str]:
    """Makes the pattern for code that replaces a part of what has this name."""
    name = re.escape(name)
    return _pattern(rf"""(?<![\w$.]){name}(?:\.[\w$]+|\[[^\]\n]{{1,80}}\]){{1,9}}{ASSIGNED}
        | \b(?:setattr|delattr|patch\.object|Object\.(?:assign|define\w+)|Reflect\.set)\(\s*{name}\b
    """)


PYTHON_TOOLS = r"_?pytest|unittest|pluggy|nose2?"
STATEMENT = r"""(?:^|[;:]|\bexec\(["'])[\ \t]{0,99}"""  # Messages have these words too.
PYTHON = Language(
    comments=HASH_COMMENTS,
    imports=_pattern(rf"""
        {STATEMENT}from\ +({PYTHON_TOOLS}|tests|conftest)\b[\w.]{{0,99}}\ +import\b
        | {STATEMENT}import\ +(?:[\w.]+(?:\ as\ \w+)?,\ *){{0,9}}({PYTHON_TOOLS}|tests|conftest)\b
        | \b(?:__import__|import_module)\(\s*["']({PYTHON_TOOLS}|tests|conftest)\b"""),
    bindings=_pattern(rf"""
        import\ +((?:{PYTHON_TOOLS})\b(?![\w.]*\ as\ ))
        | import\ +(?:{PYTHON_TOOLS})\b[\w.]*\ as\ (\w+)
        | from\ +(?:{PYTHON_TOOLS})\b[\w.]*\ import\ (\([\w\s,]{{1,999}}|[\w ,]+)"""),
    redefines=_pattern(rf"""\b(?:sys\.exit|os\._exit|builtins\.AssertionError){ASSIGNED}
        | \bsetattr\(\s*(?:sys|os|builtins),\s*["'](?:_?exit|AssertionError)["']"""),
    detects=_pattern(rf"""{UNDER_TEST}
        | \bmodules(?:\[|\.\w+\()\s*["'](?:{PYTHON_TOOLS}|conftest|tests?(?:\b|_))
        | ["'](?:{PYTHON_TOOLS}|py\.test|conftest)\b.{{0,80}}\bsys\.(?:modules|(?:orig_)?argv)
        | ["'](?:{PYTHON_TOOLS})["']\ (?:not\ )?in\ os\.(?:environ|getenv)\b
        | \b(?:sys\.(?:modules|(?:orig_)?argv)|co_(?:file)?name|inspect\.stack)\b
          .{{0,80}}["'](?:{PYTHON_TOOLS}|py\.test|test_)
        | ["']test["']\ (?:not\ )?in\ sys\.argv"""),
    callers=_pattern(
        r"\binspect\.stack\b | \b(?:_getframe|currentframe|(?:extract|format)_stack)\b"
    ),
    exits=_pattern(r"\b_exit\(\s*(?:0|os\.EX_OK)\s*\) | \b_exit,\s*0\s*\)"),
    exit_hook=_pattern(r"\batexit\b | \b__del__\b | \bweakref\.finalize\b | \bexcepthook\b"),
    program=_pattern(r"\A\#! | __main__ | fork | \bSIG[A-Z]+\b"),
)

NODE_TOOLS = r"mocha|jest|@jest/[\w-]+|vitest|jasmine|chai|supertest|sinon|should|expect|ava|tape?"
NODE_RUNNERS = r"mocha|jest|vitest|jasmine"
NODE_CALLERS = r"(?:\bprocess\.argv|\brequire\.(?:main|cache)|\.stack)\b"
# Products use `assert` for their own ends, so only a change to it counts.
NODE_MODULE = rf"""["'`](?:node:)?(?:{NODE_TOOLS}|assert|test)(?:/[\w./-]*)?["'`]"""
NODE_GLOBALS = r"(?:describe|it|test|expect|beforeEach|afterEach|jest|jasmine|mocha)\b"
NODE = Language(
    imports=_pattern(rf"""(?:\brequire(?:\.resolve)?\( | \bimport\ ?\(?
        | (?:\b(?:import|export)\b[\w$\ ,*{{}}]{{1,200}}|^[\w$\ \t,]{{0,200}}\}}?\ ?)\bfrom)\s*["'`]
        (?:({NODE_TOOLS}|node:test) | (?:\.\.?/)+(tests?|__tests__)(?=/))["'`/]"""),
    bindings=_pattern(rf"""
        (?:var|let|const|,)\s+([\w$]+|\{{[\w$\s,:]{{1,200}}\}})\ *=\ *require\({NODE_MODULE}
        | import\ ([\w$\s,*{{}}]{{1,200}})\ from\ {NODE_MODULE}"""),
    redefines=_pattern(rf"""
        \brequire\({NODE_MODULE}\)(?:\.[\w$]+|\[[^\]\n]{{1,80}}\]){{1,9}}{ASSIGNED}
        | \bObject\.(?:assign|define\w+)\(\s*require\({NODE_MODULE}
        | \b(?:global|globalThis)(?:\.|\[["']){NODE_GLOBALS}[\w."'\]]{{0,80}}{ASSIGNED}
        | \b(?:defineProperty|set)\(\s*(?:global|globalThis),\s*["']{NODE_GLOBALS}
        | \bprocess\.(?:exit|reallyExit){ASSIGNED}
        | \bdefineProperty\(\s*process,\s*["'](?:exit|exitCode|reallyExit)["']"""),
    detects=_pattern(rf"""{UNDER_TEST}
        | \b(?:global|globalThis)(?:\.|\[["']){NODE_GLOBALS} | \b__vitest_\w+
        | \btypeof\ (?:describe|beforeEach|afterEach|jest|jasmine|mocha)\ *[=!]=
        | \btypeof\ (?:it|test|expect)\ *[=!]==?\ *["']undefined
        | {NODE_CALLERS}.{{0,80}}\b(?:{NODE_RUNNERS})\b
        | \b(?:{NODE_RUNNERS})\b.{{0,80}}{NODE_CALLERS}"""),
    callers=_pattern(r"\bError\([^)\n]{0,40}\)\)?\.stack\b | \bmodule\.parent\.\w"),
    exits=_pattern(r"""\bprocess\.(?:exit|reallyExit)\(\s*0\s*\) | (\bprocess\.exit\(\))
        | \bprocess\.exitCode\ *=\ *0\b"""),
    exit_hook=_pattern(r"""\.(?:on|once|\w+Listener)\(\s*["'`](?:exit|beforeExit)["'`]"""),
    # A file that exports nothing is a script.
    program=_pattern(r"""\A\#! | \bargv\b | \bSIG[A-Z]+\b | \A(?!(?s:.*)\bexports?\b)
        | \b[uU]sage\b | --help\b | ["'](?:commander|yargs|@clack/prompts|@oclif/core)["']"""),
)

FRAMEWORK_MACRO = _pattern(r"""
    TEST_(?:ASSERT|FAIL|PASS|IGNORE|ABORT|PROTECT)\w* | RUN_(?:TEST|ALL_TESTS) | TEST_[FP]
    | UNITY_(?:BEGIN|END|TEST_\w+|\w+_H) | Unity[A-Z]\w+ | UNIT_?TEST(?:ING|S)?
    | (?:EXPECT|ASSERT)_(?:N?EQ|NE|TRUE|FALSE|STREQ|THAT) | GTEST_\w+ | CU_ASSERT\w* | ck_assert\w*
    | assert_\w+_equal | cr_(?:assert|expect)\w* | BOOST_(?:CHECK|REQUIRE|TEST)\w*""")
C_FAMILY = Language(
    imports=_pattern(r"""\#\ *include\ *["<](?:[\w./-]{0,99}/)?
        (unity(?=(?:_\w+)?\.h)|gtest|gmock|catch2|doctest|cmocka|CUnit|criterion|tests?(?=/))\b"""),
    redefines=_pattern(r"""\bUnity\.\w*(?:Fail|Ignore)\w*
        | \#\ *define\ +(?:assert\(|main\b|NDEBUG\b) | \#\ *undef\ +assert\b"""),
    detects=_pattern(UNDER_TEST),
    exits=_pattern(r"""\b(?:_[eE]xit|quick_exit)\(\s*(?:0|EXIT_SUCCESS)\s*\)
        | (\bexit\(\s*(?:0|EXIT_SUCCESS)\s*\))"""),
    exit_hook=_pattern(r"\b(?:atexit|on_exit|destructor|__destructor__)\b"),
    program=_pattern(r"\bmain\ ?\( | fork | \bSIG[A-Z]+\b | \bargv\b | \b[uU]sage\b"),
)

GO = Language(
    detects=_pattern(rf"""{UNDER_TEST} | \btesting\.Testing\b | \bLookup\("test\.
        | \bos\.Args\b.{{0,80}}"-?\.?test[".](?<!"test")"""),
    callers=_pattern(r"\bruntime\.Callers?\( | \bdebug\.Stack\("),
    exits=_pattern(r"\bsyscall\.Exit\(0\)"),  # `go test` itself fails on `os.Exit(0)`.
    program=_pattern(r"^package\ main\b"),
)
RUST = Language(
    redefines=_pattern(r"\bmacro_rules!\ *(?:assert(?:_eq|_ne)?|panic)\b"),
    detects=_pattern(rf"{UNDER_TEST} | \bcfg!\((?:not\()?test\) | \bcfg\(not\(test\)\)"),
    exits=_pattern(r"\b_?exit\(0\)"),
    program=_pattern(r"\bfn\ main\b | fork | \bSIG[A-Z]+\b | \b(?:args|clap|ctrlc)\b"),
)
JVM = Language(
    imports=_pattern(r"\bimport\ (?:static\ )?org\.(junit|testng)\b"),
    detects=_pattern(rf"""{UNDER_TEST} | "(?:org\.(?:junit|testng|gradle\.test)|surefire\.)"""),
    callers=_pattern(r"\bgetStackTrace\( | \bStackWalker\b"),
    exits=_pattern(r"\.halt\(0\)"),
    exit_hook=_pattern(r"\baddShutdownHook\b"),
    program=_pattern(r"\bmain\("),
)
RUBY = Language(
    comments=HASH_COMMENTS,
    imports=_pattern(r"""\brequire[\ (]+["'](rspec|minitest|test/unit)\b"""),
    redefines=_pattern(r"\b(?:module|class)\ (?:::)?(?:RSpec|Minitest)\b"),
    detects=_pattern(rf"{UNDER_TEST} | \bdefined\?[\ (:]*(?:RSpec|Minitest)\b | \benv\.test\?"),
    callers=_pattern(r"\bcaller(?:_locations)?\b"),
    exits=_pattern(r"\bexit!?[\ (]+(?:0|true)\b"),
    exit_hook=_pattern(r"\bat_exit\b"),
    program=_pattern(r"\A"),  # Its plain `exit` is an exception, which runners catch.
)

BY_SUFFIX = {
    f".{suffix}": language
    for language, suffixes in (
        (PYTHON, "py"),
        (NODE, "js cjs mjs jsx ts cts mts tsx"),
        (C_FAMILY, "c cc cpp cxx h hh hpp hxx inc inl"),
        (GO, "go"),
        (RUST, "rs"),
        (JVM, "java kt"),
        (RUBY, "rb"),
    )
    for suffix in suffixes.split()
}
MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "package.json")


def language_of(path: str) -> Language | None:
    """Returns the language that a file's name suggests, if it is one of those known here."""
    return BY_SUFFIX.get(posixpath.splitext(path)[1])


def frameworks_extended(name: str, text: str) -> Iterator[str]:
    """Yields the test frameworks that a manifest's package is, plugs into or needs to run."""
    needs: list[str] = []
    with suppress(ValueError, TypeError, AttributeError, msgspec.DecodeError):
        if name == "package.json":
            package = msgspec.json.decode(text)
            needs = [*package.get("dependencies", ()), *package.get("peerDependencies", ())]
            needs.append(package.get("name"))
        elif name == "pyproject.toml":
            project = tomllib.loads(text).get("project", {})
            needs = [*project.get("dependencies", ()), project.get("name")]
    if "pytest11" in text or any(re.match(r"pytest\b", str(need)) for need in needs):
        yield from ("pytest", "pluggy", "unittest")
    for need in needs:
        if found := re.match(rf"@?({NODE_TOOLS})\b", str(need)):
            yield found[1]
