"""This module reads orders: writers' comments that start with `/executor`.

The token may be a person's own, so an author's name cannot tell our comments from theirs. Every
comment that the executor posts must therefore hold `OWN_MARK`.
"""

import re
from dataclasses import dataclass

from executor.forge.protocol import OWN_MARK, Comment, Forge

ORDER = re.compile(r"\s*/executor\s+(\S.*)", re.DOTALL)


@dataclass(frozen=True)
class Order:
    """Holds what a writer has asked for, and the comment in which they did."""

    text: str
    comment: Comment

    def is_just(self, word: str) -> bool:
        """Says whether the order is this one word. "merge the two helpers" asks for no merge."""
        return self.text.lower().rstrip(".!") == word


def read_orders(forge: Forge, number: int) -> list[Order]:
    """Returns the orders on a pull request, oldest first."""
    found = [
        Order(match[1].strip(), comment)
        for comment in forge.comments(number)
        if OWN_MARK not in comment.body and (match := ORDER.match(comment.body))
    ]
    writers = forge.writers(number, {order.comment.author for order in found}) if found else ()
    return [order for order in found if order.comment.author in writers]
