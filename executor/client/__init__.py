"""This package submits and follows jobs, for the commands and for Python programs.

`client.py` holds the `Client`, and `public.py` lists what users reach as `executor.NAME`. Nothing
here prints or exits. Most commands import this package, so what only a few of them need is imported
where it is used.
"""
