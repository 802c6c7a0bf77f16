"""The bash grammar."""

import os
from importlib.machinery import PathFinder

from tree_sitter import Language, Node, Parser


def _grammar() -> Language:
    """The extension alone: its package's `__init__` takes longer to import than all the rest."""
    package = PathFinder.find_spec("tree_sitter_bash")
    assert package and package.origin, "tree-sitter-bash is not installed"
    spec = PathFinder.find_spec("tree_sitter_bash._binding", [os.path.dirname(package.origin)])
    assert spec and spec.loader, "tree-sitter-bash has no compiled grammar"
    binding = spec.loader.create_module(spec)
    assert binding
    spec.loader.exec_module(binding)
    return Language(binding.language())


_PARSER = Parser(_grammar())


def parse(script: str) -> Node:
    return _PARSER.parse(script.encode(errors="replace")).root_node


def text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
