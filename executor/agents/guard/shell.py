"""This module reads a script as the simple commands that it would run, in order.

It parses with tree-sitter's bash grammar, and then makes of each word what the shell would: quotes
and escapes are removed, and known variables are filled in.
"""

import os
import re
from collections.abc import Iterator
from importlib.machinery import PathFinder

from tree_sitter import Language, Node, Parser

COMPUTED = "\ufffd"  # Opens a value that is known only when the script runs.
VARIABLES = {"simple_expansion", "expansion"}
SUBSTITUTIONS = {"command_substitution", "process_substitution", "arithmetic_expansion"}
SUBSHELLS = {"subshell", "command_substitution", "process_substitution"}
CHAINS = {"list", "pipeline", "negated_command", "redirected_statement"}
WRITING = {">", ">>", ">|", "&>", "&>>", ">&"}
KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}
ROUGH_TOKEN = r"""#.*|(?:"[^"]*"|'[^']*'|[^\s;&|()`])+|[;&|()`\n]"""


class Scope:
    """Holds what one command leaves for the next: the working folder and the variables."""

    def __init__(self, cwd: str, variables: dict[str, str]) -> None:
        self.cwd, self.variables = cwd, dict(variables)

    def copy(self) -> "Scope":
        return Scope(self.cwd, self.variables)

    def enter(self, folder: str) -> None:
        """Changes the working folder, as `cd` does."""
        left, self.cwd = self.cwd, os.path.join(self.cwd, os.path.expanduser(folder))
        self.variables.update(OLDPWD=left, PWD=self.cwd)


class SimpleCommand:
    """Holds one command's words, its known input, and the files that its output goes to."""

    def __init__(self, scope: Scope, words: list[str], stdin: str = "") -> None:
        self.scope, self.words, self.stdin = scope, words, stdin
        self.redirected_to: list[str] = []

    def output(self) -> str:
        """Returns what the command prints, as far as the script spells that out."""
        match self.words:
            case ["echo" | "printf", *words]:
                said = (word for word in words if word not in ("-e", "-n", "%s", r"%s\n"))
                return " ".join(said).replace(r"\n", "\n")
            case ["cat"]:
                return self.stdin
        return ""


def commands_in(script: str, outermost: Scope) -> Iterator[SimpleCommand]:
    """Yields a script's commands, including those in subshells and substitutions."""
    root = _PARSER.parse(script.encode(errors="replace")).root_node
    # A stack, since a long chain of && is a tree deeper than Python recurses.
    pending: list[tuple[Node, Scope, list[Node]]] = [(root, outermost, [])]
    output = stdin = ""
    while pending:
        node, scope, redirects = pending.pop()
        if node.type in SUBSHELLS:
            scope = scope.copy()
        if node.type != "heredoc_redirect":
            redirects = redirects + [c for c in node.children if c.type.endswith("_redirect")]
        target = _redirected_child(node)
        if node.type == "command" or (redirects and target is None):
            command = _read_command(node, scope, redirects, stdin)
            output, stdin = command.output(), ""
            yield command
        elif node.type in ("|", "|&"):
            stdin = output
        elif node.type == "variable_assignment":
            _assign(node, scope)
        elif node.is_error:
            yield from _read_roughly(text(node), scope)
        pending += ((c, scope, redirects if c == target else []) for c in reversed(node.children))


def _redirected_child(node: Node) -> Node | None:
    """Returns the child to which a node's redirections apply.

    The grammar hangs them on a whole chain, but the shell gives them to its last command.
    """
    if node.type == "redirected_statement":
        return node.child_by_field_name("body")
    return node.children[-1] if node.type in CHAINS else None


def _read_command(node: Node, scope: Scope, redirects: list[Node], stdin: str) -> SimpleCommand:
    name = node.child_by_field_name("name") if node.type == "command" else None
    nodes = [*name.children, *node.children_by_field_name("argument")] if name else []
    command = SimpleCommand(scope, read_words(nodes, scope.variables), stdin)
    for redirect in redirects:
        _redirect(command, redirect)
    return command


def _redirect(command: SimpleCommand, redirect: Node) -> None:
    variables = command.scope.variables
    if redirect.type == "herestring_redirect":
        command.stdin = read_word(redirect.children[-1], variables)
    elif redirect.type == "heredoc_redirect":
        command.stdin = "".join(text(c) for c in redirect.children if c.type == "heredoc_body")
        command.words += read_words(redirect.children_by_field_name("argument"), variables)
        for further in redirect.children_by_field_name("redirect"):
            _redirect(command, further)
    else:
        words = read_words(redirect.children_by_field_name("destination"), variables)
        command.words += words[1:]
        if any(child.type in WRITING for child in redirect.children):
            command.redirected_to += words[:1]


def _assign(node: Node, scope: Scope) -> None:
    value = node.child_by_field_name("value")
    scope.variables[text(node.children[0])] = read_word(value, scope.variables) if value else ""


def _read_roughly(source: str, scope: Scope) -> Iterator[SimpleCommand]:
    """Splits text that the grammar cannot parse. Some is valid shell, so it is not refused."""
    words: list[str] = []
    for token in [*re.findall(ROUGH_TOKEN, source), ";"]:
        if token[0] in "#;&|()`\n":
            yield SimpleCommand(scope, words)
            words = []
        elif words or token not in KEYWORDS:
            words.append(token.strip("\"'"))


def read_words(nodes: list[Node], variables: dict[str, str]) -> list[str]:
    """Returns the arguments that these nodes become. An unquoted variable is split at spaces."""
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
    """Says whether a node continues a word, which the grammar splits at a continued line."""
    return node.start_byte == end or (node.start_byte == end + 2 and node.start_point.column == 0)


def read_word(node: Node, variables: dict[str, str]) -> str:
    """Returns a node's value, which starts with `COMPUTED` where only running could tell."""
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


def _grammar() -> Language:
    """Loads the compiled grammar alone. Its package is slower to import than the whole guard."""
    package = PathFinder.find_spec("tree_sitter_bash")
    assert package and package.origin, "tree-sitter-bash is not installed"
    spec = PathFinder.find_spec("tree_sitter_bash._binding", [os.path.dirname(package.origin)])
    assert spec and spec.loader, "tree-sitter-bash has no compiled grammar"
    binding = spec.loader.create_module(spec)
    assert binding
    spec.loader.exec_module(binding)
    return Language(binding.language())


_PARSER = Parser(_grammar())


def text(node: Node) -> str:
    """Returns a node's source."""
    return (node.text or b"").decode(errors="replace")
