"""This module puts the comments of Gitea's reviews together as threads.

A reply from the web page joins the review that it answers, whoever wrote it. One through the API is
a review of its own, so ours name their thread. Only a thread's first comment is marked as resolved.
"""

import re
from collections import defaultdict
from operator import itemgetter

from executor.forge.protocol import OWN_MARK
from executor.forge.rest import Json
from executor.model.pull import Remark, Thread

ANSWERS = re.compile(r"\s*<!-- executor: thread (\d+) -->\Z")


def as_threads(comments: list[Json], writers: set[str]) -> list[Thread]:
    """Returns the unresolved threads among a pull request's review comments."""
    firsts: dict[tuple[object, ...], str] = {}
    threads: dict[str, list[Json]] = defaultdict(list)
    for comment in sorted(comments, key=itemgetter("id")):
        named = ANSWERS.search(comment["body"])
        if named and comment["user"]["login"] in writers and named[1] in threads:
            threads[named[1]].append(comment)
        else:
            place = itemgetter("pull_request_review_id", "path", "position", "original_position")
            threads[firsts.setdefault(place(comment), str(comment["id"]))].append(comment)
    return [
        Thread(
            id=id,
            path=each[0]["path"],
            line=each[0]["position"] or None,
            old_line=each[0]["original_position"] or None,
            remarks=[_remark(comment, writers) for comment in each],
        )
        for id, each in threads.items()
        if not each[0]["resolver"]
    ]


def as_reply(thread: Thread, text: str) -> Json:
    """Returns the review that puts an answer on a thread's line."""
    comment = {
        "path": thread.path,
        "new_position": thread.line or 0,
        "old_position": thread.old_line or 0,
        "body": f"{text}\n\n<!-- executor: thread {thread.id} -->",
    }
    return {"event": "COMMENT", "comments": [comment]}


def _remark(comment: Json, writers: set[str]) -> Remark:
    can_write = comment["user"]["login"] in writers
    return Remark(
        author=comment["user"]["login"],
        body=ANSWERS.sub("", comment["body"]),
        review=comment["pull_request_review_id"],
        can_write=can_write,
        is_ours=can_write and comment["body"].startswith(OWN_MARK),
    )
