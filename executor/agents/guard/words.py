"""What the shell makes of a word: quotes and escapes removed, known variables filled in."""

import re

from tree_sitter import Node

from executor.agents.guard.parser import text

COMPUTED = "\ufffd"  # Opens a value that is known only when the script runs.
VARIABLES = {"simple_expansion", "expansion"}
SUBSTITUTIONS = {"command_substitution", "process_substitution", "arithmetic_expansion"}


def read_words(nodes: list[Node], variables: dict[str, str]) -> list[str]:
    words: list[str] = []
    end = -1
    for node in nodes:
        value = read_word(node, variables)
        if words and _continues_word(node, end):
            words[-1] += value
        elif node.type in VARIABLES:
            words += value.split()
        else:
            words.append(value)
        end = node.end_byte
    return words


def _continues_word(node: Node, end: int) -> bool:
    """The grammar splits a word at a line continuation, where the shell does not."""
    return node.start_byte == end or (node.start_byte == end + 2 and node.start_point.column == 0)


def read_word(node: Node, variables: dict[str, str]) -> str:
    source = text(node)
    match node.type:
        case "raw_string":
            return source[1:-1]
        case "ansi_c_string":
            escaped = source[2:-1].encode("latin-1", "backslashreplace")
            return escaped.decode("unicode_escape", "replace").partition("\0")[0]
        case "string":
            return _read_string(node, variables)
        case "concatenation":
            return "".join(read_word(child, variables) for child in node.children)
        case kind if kind in VARIABLES or kind in SUBSTITUTIONS:
            known = variables.get(source.strip("${} ")) if kind in VARIABLES else None
            return COMPUTED + "_".join(re.findall(r"\w+", source)) if known is None else known
    return _unescape(source, r"(?s)\\(.)")


def _read_string(node: Node, variables: dict[str, str]) -> str:
    source, parts, position = node.text or b"", [], 1
    for child in node.named_children:
        if child.type != "string_content":
            # The grammar counts the blanks before an expansion as part of it.
            start = child.end_byte - node.start_byte - len((child.text or b"").lstrip())
            parts += [_quoted(source[position:start]), read_word(child, variables)]
            position = child.end_byte - node.start_byte
    return "".join([*parts, _quoted(source[position:-1])])


def _quoted(source: bytes) -> str:
    return _unescape(source.decode(errors="replace"), r'\\([$`"\\\n])')


def _unescape(source: str, escape: str) -> str:
    return re.sub(escape, lambda found: found[1].strip("\n"), source) if "\\" in source else source
