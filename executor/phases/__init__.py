"""This package holds the phases that job types compose. `__init__.pyi` lists them.

Each is imported at its first use, so that a job type's module is cheap to import for its traits.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
