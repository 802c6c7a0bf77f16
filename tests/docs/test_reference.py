import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest
from docutils.core import publish_doctree

from executor import jobs
from executor.config.agents import AgentSettings
from executor.config.policy import Policy
from executor.config.settings import RepoSettings, Settings
from executor.model.job import Job

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.rst"), *sorted(ROOT.glob("docs/**/*.rst"))]


def test_generated_pages_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]().items():
        assert path.read_text() == text, "run scripts/reference"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings", [f.name for f in fields(Settings) if f.name not in Settings.NOT_WRITTEN]),
        ("settings", [f.name for f in fields(RepoSettings)]),
        ("settings", [f.name for f in fields(AgentSettings)]),
        ("policy", [f.name for f in fields(Policy)]),
        ("jobs", [*(f.name for f in fields(Job)), *jobs.NAMES]),
    ],
)
def test_every_name_that_users_write_is_documented(page, names):
    text = (ROOT / f"docs/reference/{page}.rst").read_text()
    assert [name for name in names if f"``{name}``" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_valid_and_its_links_lead_somewhere(page):
    tree = publish_doctree(page.read_text(), str(page), settings_overrides={"halt_level": 2})
    nodes = tree.findall(lambda node: node.tagname in ("reference", "image"))
    links = [node.get("refuri") or node.get("uri") or "" for node in nodes]
    local = [link.partition("#")[0] for link in links if link and ":" not in link]
    assert [link for link in local if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", ["architecture", "walkthrough"])
def test_every_file_that_a_page_on_the_code_names_exists(page):
    named = re.findall(
        r"``([\w/]+\.(?:py|md))``", (ROOT / f"docs/discussion/{page}.rst").read_text()
    )
    assert named
    assert [name for name in named if not (ROOT / "executor" / name).exists()] == []
