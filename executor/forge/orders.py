"""This module reads orders: writers' comments that start with `/executor`.

The token may be a person's own, so an author's name cannot tell our comments from theirs. Every
comment that the executor posts must therefore start with `OWN_MARK`.
"""

import re
from dataclasses import dataclass

from executor.forge.protocol import Comment, Forge

CALL = re.compile(r"\s*/executor(?:[:,]|(?=\s|$))", re.IGNORECASE)
ORDER = re.compile(rf"{CALL.pattern}\s*(\S.*)", re.DOTALL | re.IGNORECASE)
COMMANDS = {"merge": "merge", "retry": "retry", "stop": "stop", "cancel": "stop"}
# A command as people say it: "please merge this now, thanks!"
COMMAND = re.compile(
    rf"(?:please,? +)?({'|'.join(COMMANDS)})"
    r"(?: +(?:(?:this|the) +(?:pr|pull request|job)|it|this|that))?"
    r"(?:[ ,.!]+(?:now|please|pls|thanks|thank you))*\b",
    re.IGNORECASE,
)
# After one of these, further words are no longer the object of the verb.
BREAK = re.compile(r"[ \t]*[\r\n]|[,.;:!?]+(?:\s|$)| +[-\u2013\u2014(]+(?!\w)| +\(")
CONDITION = re.compile(r" +(?:when|if|once|after|as soon as)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Order:
    """Holds what a writer has asked for, and the comment in which they did."""

    text: str
    comment: Comment

    def is_just(self, word: str) -> bool:
        """Says whether the order is this one word. "merge the two helpers" asks for no merge."""
        return word_of(self.text) == word


def word_of(text: str) -> str | None:
    """Returns the command that an order's text is, or None if it is words for a worker."""
    word, rest = _opening(text)
    # Whatever reason follows, to stop loses nothing. What follows a merge may be a condition.
    return word if word == "stop" or not rest else None


def qualified_word_of(text: str) -> str | None:
    """Returns the command that an order opens with, if words follow that it could not obey."""
    return None if word_of(text) else _opening(text)[0]


def _opening(text: str) -> tuple[str | None, str]:
    """Splits off an opening command. There is none in "stop using globals"."""
    if not (match := COMMAND.match(text := text.strip())):
        return None, text
    word, rest = COMMANDS[match[1].lower()], text[match.end() :]
    if not rest.strip(" .!"):
        return word, ""
    is_apart = BREAK.match(rest) or (word == "merge" and CONDITION.match(rest))
    return (word, rest) if is_apart else (None, text)


def is_command(body: str) -> bool:
    """Says whether a comment is an order that is meant for the executor and not for a worker."""
    return bool((match := ORDER.match(body)) and word_of(match[1]))


def read_orders(forge: Forge, number: int) -> list[Order]:
    """Returns the orders on a pull request, oldest first."""
    found = [
        Order(match[1].strip(), comment)
        for comment in forge.comments(number)
        if (match := ORDER.match(comment.body))
    ]
    writers = forge.writers(number, {order.comment.author for order in found}) if found else ()
    return [order for order in found if order.comment.author in writers]
