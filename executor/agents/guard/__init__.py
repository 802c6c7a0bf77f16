"""The hook that an agent asks before each tool call. It is advice; the checks are the wall.

It starts thousands of times a job, so it imports nothing from the rest of the package, and
avoids the standard library's slow modules (pathlib, dataclasses, argparse).
"""
