"""Exact enclosures as users get them: the `Proof`, and its file."""
