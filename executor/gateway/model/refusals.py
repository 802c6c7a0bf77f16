"""This module tells a refusal of the whole account from a fault in one request.

Services give a spending limit or a disabled organisation the same status as a bad request, so only
their words show that the next job would fare no better.
"""

import re

from executor.model.errors import ErrorKind

STATUSES = {401: ErrorKind.NOT_LOGGED_IN, 402: ErrorKind.USAGE_LIMIT, 429: ErrorKind.USAGE_LIMIT}
WORDS = {
    ErrorKind.USAGE_LIMIT: r"""
        (usage|spend|spending|billing[_ ]hard)[_ ](limit|cap)
        | credit[ ]balance | out[ ]of[ ]credits
        | insufficient[_ ](quota|credit|funds|balance) | quota[ ]exceeded | current[ ]quota
        | budget[_ ](has[ ]been[ ])?exceeded | exceeded[_ ]?budget | billing[_ ](error|not_active)
        | requires[ ]billing | billing_disabled | usage_not_included | upgrade[ ]to[ ]plus""",
    ErrorKind.NOT_LOGGED_IN: r"""
        \b(organi[sz]ation|account|workspace|project|subscription|plan|key|security[ ]token)
            ([ ][^.\n]{0,40}?)?[_ ]
            (disabled|deactivated|suspended|on[_ ]hold|expired|lapsed|revoked)
        | deactivated_workspace | security[ ]token[^.\n]{0,40}invalid | no[ ]active[ ]subscription
        | (organi[sz]ation|account)[ ]does[ ]not[ ]have[ ]access[ ]to[ ]claude""",
}


def account_fault(text: str, status: int = 400) -> ErrorKind | None:
    """Returns the kind of error for a refusal of the account, or None if this is no such thing."""
    if status not in (400, 403, *STATUSES):
        return None
    found = (kind for kind, words in WORDS.items() if re.search(words, text, re.I | re.VERBOSE))
    return next(found, STATUSES.get(status))
