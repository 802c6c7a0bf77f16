"""This module reads orders: writers' comments that start with `/executor`.

The token may be a person's own, so an author's name cannot tell our comments from theirs. Every
comment that the executor posts must therefore start with `OWN_MARK`.
"""

import re
from dataclasses import dataclass

from executor.forge.protocol import Comment, Forge

ORDER = re.compile(r"\s*/executor\s+(\S.*)", re.DOTALL)
COMMANDS = ("merge", "retry", "stop")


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
    word = text.strip().lower().rstrip(".!")
    return word if word in COMMANDS else None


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
