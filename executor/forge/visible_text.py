"""This module cuts a tracker's Markdown down to what a person sees of it.

A writer vouches for an issue by reading its page. What the page hides, nobody has vouched for.
"""

import html
import re
import unicodedata
from itertools import groupby

from markdown_it import MarkdownIt

from executor.model.errors import AttemptError, ErrorKind

LONGEST = 2**16  # The most that GitHub takes. On odd text, the parser's time is quadratic.
TOO_LONG = f"has more than {LONGEST:,} characters. Shorten it, or put the rest in the repository."
PARSER = MarkdownIt("commonmark").enable("table")
CODE, HTML, PROSE, UNSHOWN = "code", "html", "prose", "unshown"
KINDS = {"fence": CODE, "code_block": CODE, "html_block": HTML, "inline": PROSE, "hr": PROSE}
KINDS |= {"table_open": PROSE, "heading_open": PROSE}

CODE_SPAN = r"(?<![\\`])(?P<ticks>`+)(?!`)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)"
TAG = r"""(?P<tag></?[a-zA-Z][\w-]*)(?P<attributes>\s(?:"[^"]*"|'[^']*'|[^<>"'])*)>"""
TITLE = r"""\s+(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\((?:\\.|[^()\\])*\))\s*"""
HIDDEN_IN_PROSE = re.compile(
    rf"{CODE_SPAN}|{TAG}|<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|<![a-zA-Z][^>]*>"
    rf"|(?P<image>!\[)(?:\\.|\[[^][]*]|[^][\\])*(?=][(\[])|(?P<link>]\([^\s()]*){TITLE}(?=\))",
    re.DOTALL,
)
# Here a browser does the reading. To it, a comment that is never closed runs to the end.
HIDDEN_IN_HTML = re.compile(rf"{TAG}|<!--.*?(?:-->|\Z)|<[!?][^>]*>?", re.DOTALL)
ADDRESS = re.compile(r"""\s(?:href|src)=(?:"[^"\s]*"|'[^'\s]*')""")
FENCE_INFO = re.compile(r"((?:`{3,}|~{3,})\s*[\w+#.-]{0,20}).*")
ENTITY = re.compile(r"&#?\w{1,32};")
# These are letters or marks to Unicode, and yet draw nothing.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)


class TooLong(AttemptError):
    """A text cannot be read whole, and a part of it might mean something else."""

    def __init__(self, what: str) -> None:
        super().__init__(ErrorKind.INVALID_JOB, f"{what} {TOO_LONG}")


def visible(markdown: str, what: str = "The text") -> str:
    """Removes HTML comments, invisible characters, and text that only markup carries.

    Code is shown as it is written, so there only invisible characters go. `what` names the
    text in `TooLong`.
    """
    markdown = re.sub(r"\r\n?", "\n", markdown)
    if len(markdown) > LONGEST:
        raise TooLong(what)
    lines = markdown.split("\n")
    found: dict[str, dict[str, dict[str, str]]] = {}
    tokens = PARSER.parse(markdown, found)
    kinds = [UNSHOWN if line.strip(" \t>") else PROSE for line in lines]
    for token in tokens:
        if token.map and token.type in KINDS:
            first, end = token.map
            kinds[first:end] = [KINDS[token.type]] * (end - first)
            if token.type == "fence":
                lines[first] = FENCE_INFO.sub(r"\1", lines[first])
    inline = [child for token in tokens for child in token.children or ()]
    spans = {" ".join(each.content.split()) for each in inline if each.type == "code_inline"}
    runs = groupby(zip(kinds, lines, strict=True), key=lambda pair: pair[0])
    parts = [
        _shown(kind, "\n".join(line for _, line in run), spans)
        for kind, run in runs
        if kind != UNSHOWN
    ]
    # A link's definition is never shown, but one that is used says where the link leads.
    used = {each.attrs.get("href") or each.attrs.get("src") for each in inline}
    links = found.get("references", {})
    parts += (f"[{name}]: {link['href']}" for name, link in links.items() if link["href"] in used)
    return without_invisible("\n".join(parts)).strip()


def own_lines(markdown: str) -> list[str]:
    """Returns the lines of a text's paragraphs, but for those in a quotation or a list."""
    paragraphs = (t for t in PARSER.parse(markdown) if t.type == "inline" and t.level == 1)
    return [line for each in paragraphs for line in each.content.split("\n")]


def without_invisible(text: str) -> str:
    """Removes the characters that draw nothing, apart from tabs and line ends."""
    return "".join(
        char
        for char in BLANK.sub("", text)
        if char in "\t\n" or unicodedata.category(char) not in ("Cc", "Cf", "Cs", "Co")
    )


def _shown(kind: str, text: str, spans: set[str]) -> str:
    """Removes what is hidden from some lines of one kind. `spans` is all real inline code."""
    if kind == CODE:
        return text
    pattern, shown, at = HIDDEN_IN_HTML if kind == HTML else HIDDEN_IN_PROSE, [], 0
    while match := pattern.search(text, at):
        code = match.groupdict().get("code")
        if code and " ".join(code.split()) not in spans:  # These backticks only seem to pair up.
            shown.append(text[at : match.end("ticks")])
            at = match.end("ticks")
        else:
            shown += [text[at : match.start()], match[0] if code else _remnant(match)]
            at = match.end()
    text = "".join([*shown, text[at:]])
    return ENTITY.sub(lambda e: e[0] if without_invisible(html.unescape(e[0])) else "", text)


def _remnant(match: re.Match[str]) -> str:
    """Returns what stays of markup: a tag's name and address, or the frame of a link or image."""
    parts = match.groupdict()
    if parts["tag"]:
        return f"{parts['tag']}{''.join(ADDRESS.findall(parts['attributes']))}>"
    return parts.get("image") or parts.get("link") or ""
