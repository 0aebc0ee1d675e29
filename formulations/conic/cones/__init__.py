"""Each kind of cone with its barrier. Nothing here is verified: the kernel has the proofs."""
