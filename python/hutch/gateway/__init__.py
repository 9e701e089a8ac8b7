"""`hutch serve`: sandboxes over HTTP. Its interface is the command and routes, not these modules.

It runs outside every sandbox, with the operator's rights, and trusts neither callers nor sandboxes.
"""
