"""Builds the package in a folder of its own each time. The metadata is in `setup.cfg`.

By default setuptools builds in `build/` and never clears it, so an install from a clone would
also hold every file of the versions that were installed from that clone before.
"""

from tempfile import TemporaryDirectory

from setuptools import setup

with TemporaryDirectory() as folder:
    setup(options={"build": {"build_base": folder}})
