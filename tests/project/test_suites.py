import pytest

from executor.project.suites import shadows_runner, stands_alone

PYTHON = "import shop\ndef test_a(monkeypatch):\n    {}\n"
MOCHA = "var shop = require('..')\ndescribe('a', function () {{\n  {}\n}})\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("tests/test_a.py", PYTHON.format("total = shop.price(n=2); assert total == 10")),
        ("tests/test_a.py", PYTHON.format("monkeypatch.setattr(shop, 'rate', 1)")),
        ("test/a.js", MOCHA.format("it('b', () => { this.app = shop() })")),
        ("tests/a.rs", "#[test]\nfn a() { assert!(shop::open()) }"),
        ("tests/data/a.json", "{}"),
        ("tests/__init__.py", ""),
    ],
)
def test_a_plain_new_test_or_its_data_stands_alone(path, text):
    assert stands_alone(path, text)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("tests/test_a.py", PYTHON.format("shop.price = lambda n: 10")),
        ("tests/test_a.py", PYTHON.format("setattr(shop, 'price', int)")),
        ("tests/test_a.py", PYTHON.format("mock.patch('shop.price').start()")),
        ("tests/test_a.py", PYTHON.format("pass") + "shop.RATES.clear()\n"),
        ("test/a.js", MOCHA.format("require('assert')['equal'] = function () {}")),
        ("test/a.js", MOCHA.format("this.parent.suites.pop()")),
    ],
)
def test_a_new_test_that_changes_what_others_use_does_not_stand_alone(path, text):
    assert not stands_alone(path, text)


@pytest.mark.parametrize(
    "path", ["tests/shop.py", "test/support/env", "tests/assert.h", "test/package.json"]
)
def test_a_new_file_that_may_be_loaded_in_place_of_another_does_not_stand_alone(path):
    assert not stands_alone(path, "def test_a(): pass")


def test_only_a_top_level_module_shadows_what_a_runner_imports():
    paths = ["pluggy.py", "src/argparse/__init__.py", "shop.py", "shop/argparse.py"]
    assert list(filter(shadows_runner, paths)) == paths[:2]
