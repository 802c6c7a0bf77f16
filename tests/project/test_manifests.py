import json
import tomllib

import pytest

from executor.project.manifests import adds_local_package, with_new_sources, with_test_settings

POM = "<project><version>1</version><dependencies>{}</dependencies><build>{}</build></project>"
GRADLE = "dependencies {{\n  {}\n}}\ntest {{ {} }}\n"
RUST = "fn price() -> u8 {{ {} }}\n\n#[cfg(test)]\nmod tests {{ {} }}\n"
# Each file with a place for something that may change freely, and one for a test setting.
FILES = {
    "package.json": '{{"dependencies": {{"a": "{}"}}, "scripts": {{"test": "{}"}}}}',
    "pyproject.toml": '[project]\ndependencies = ["{}"]\n[tool.pytest.ini_options]\naddopts = "{}"',
    "Cargo.toml": '[dependencies]\na = "{}"\n[lib]\ntest = "{}"',
    "setup.cfg": "[options]\ninstall_requires = {}\n[tool:pytest]\naddopts = {}",
    "setup.py": 'setup(install_requires=["{}"], cmdclass="{}")',
    "sub/pom.xml": POM,
    "build.gradle": GRADLE,
    "src/lib.rs": RUST,
}


@pytest.mark.parametrize("path", FILES)
def test_a_new_dependency_is_no_change_to_the_test_settings(path):
    base, changed = FILES[path].format("old", "strict"), FILES[path].format("new", "strict")
    assert with_test_settings(path, base, changed) == changed


@pytest.mark.parametrize("path", FILES)
def test_the_bases_test_settings_are_put_back_beside_a_new_dependency(path):
    base, changed = FILES[path].format("old", "strict"), FILES[path].format("new", "lax")
    restored = with_test_settings(path, base, changed)
    assert [word for word in ("old", "new", "strict", "lax") if word in restored] == [
        "new",
        "strict",
    ]


def test_settings_that_the_base_lacks_are_taken_out():
    restored = with_test_settings(
        "pyproject.toml", "", '[project]\nname = "a"\n[tool.pytest]\nb = 1'
    )
    assert tomllib.loads(restored) == {"project": {"name": "a"}, "tool": {}}


def test_a_runner_that_is_swapped_for_a_stand_in_is_put_back():
    base, changed = (json.dumps({"devDependencies": {"mocha": v}}) for v in ("^10", "file:./fake"))
    assert json.loads(with_test_settings("package.json", base, changed)) == json.loads(base)


def test_a_manifest_that_no_longer_parses_is_put_back_whole():
    assert with_test_settings("package.json", "{}", "{") == "{}"


def test_a_rust_test_module_that_is_deleted_comes_back():
    base = RUST.format(5, "strict")
    assert with_test_settings("lib.rs", base, "fn price() -> u8 { 6 }\n\n") == RUST.format(
        6, "strict"
    )


def test_a_new_dependency_on_a_folder_is_taken_out_and_one_on_a_registry_stays():
    changed = json.dumps({"optionalDependencies": {"a": "^1", "node": "file:tools/node"}})
    restored = json.loads(with_test_settings("package.json", "{}", changed))
    assert restored == {"optionalDependencies": {"a": "^1"}}


@pytest.mark.parametrize(
    ("line", "is_local"),
    [
        ('source = { directory = "tools/pytest" }', True),
        ('"resolved": "tools/mocha",', True),
        ("-e ./plugin", True),
        ("pytest @ file:tools/pytest", True),
        ('source = { registry = "https://example.com/simple" }', False),
        ('"resolved": "https://example.com/mocha.tgz",', False),
    ],
)
def test_a_package_from_a_path_is_told_from_one_of_a_registry(line, is_local):
    assert adds_local_package("-e .\n", f"-e .\n{line}\n") is is_local


def test_a_build_file_keeps_its_new_sources_and_gets_the_bases_tests_back():
    text = "add_library(shop {}price.c)\nenable_testing()\nset(tests {})\n".format
    restored = with_new_sources(text("", "a b"), text("src/tax.c\n  ", "a"), {"tax"})
    assert restored == text("src/tax.c\n  ", "a b")
