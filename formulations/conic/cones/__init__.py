"""Each kind of cone with its barrier. Nothing here is verified: `membership.py` has the proofs."""
