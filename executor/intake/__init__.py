"""This package takes orders from trackers, and answers there.

The courier starts it as a program, since a forge may be slow and its code is large. Each run polls
once and remembers nothing: the queue knows which orders were taken, and the tracker what was said.
"""
