"""This package is the guard: the hook that an agent asks before each tool call.

It spares an agent wasted effort and is no barrier; the sandbox and the checks are. It starts
thousands of times a job, so it imports nothing from the rest of the package, and avoids the
standard library's slow modules (pathlib, dataclasses, argparse). Only `launcher` runs in the
executor, and it hands the agents' declarations over as data.
"""
