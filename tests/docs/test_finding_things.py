"""The manual's index, links and troubleshooting page lead a reader to things that exist."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
from docutils import nodes
from docutils.core import publish_doctree

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.rst", *sorted(DOCS.rglob("*.rst"))]


@cache
def parsed(page):
    return publish_doctree(page.read_text(), str(page))


def local_links(page):
    """Returns the file and the section, if any, that each link within the repository names."""
    addresses = (node.get("refuri", "") for node in parsed(page).findall(nodes.reference))
    parts = (each.partition("#") for each in addresses if each and ":" not in each)
    return [((page.parent / file).resolve() if file else page, part) for file, _, part in parts]


def sections(page):
    return {name for section in parsed(page).findall(nodes.section) for name in section["ids"]}


def texts_in_the_source():
    """Returns every string of the source, with `...` for each value that is formatted into it."""
    for path in (ROOT / "executor").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(
                    v.value if isinstance(v, ast.Constant) else "..." for v in node.values
                )
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield re.sub(r"%[sd]", "...", node.value)


def test_the_index_lists_every_page():
    index = DOCS / "index.rst"
    listed = {index, *(file for file, _ in local_links(index))}
    assert [page for page in DOCS.rglob("*.rst") if page not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_link_to_a_section_leads_to_one(page):
    named = [(file, part) for file, part in local_links(page) if part]
    assert [(file.name, part) for file, part in named if part not in sections(file)] == []


def test_the_troubleshooting_page_quotes_messages_that_the_code_prints():
    terms = parsed(DOCS / "how-to/troubleshooting.rst").findall(nodes.term)
    quoted = [each.astext() for term in terms for each in term.findall(nodes.literal)]
    source = "\n".join(texts_in_the_source())

    assert quoted
    assert [message for message in quoted if message.removesuffix("...") not in source] == []
