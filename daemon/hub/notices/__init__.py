"""Tells an owner of a waiting approval, an uncertain write, a withheld tool or an expiring token.

Every pod looks for causes once a second and keeps one row for each, so the call path does nothing for this. A row
records where it has been told. The pod that holds a device's link tells its desktop, and a webhook is posted to by
whichever pod leases it. Importing this registers the owner's operations.
"""

from . import operations
from .courier import serve_notices

__all__ = ["operations", "serve_notices"]
