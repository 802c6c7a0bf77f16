"""This package holds the two commands. They parse and print, and leave the work to `client`."""

import gc

# Every command imports `app`, and all that this creates lives until exit. Searching it for garbage
# would only slow the start.
gc.disable()
try:
    from executor.cli import app as app
finally:
    gc.freeze()
    gc.enable()
