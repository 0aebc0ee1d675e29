"""The kernel: the arithmetic and the checks from which every verdict comes.

A check takes the caller's data and one proposal, such as a point, a dual or a ray, and returns an
enclosure or refuses. It never searches for a better proposal, and the package imports nothing else
of cvxmetric. So a fault in a solver can cost a proof, but cannot give a false one.

"Lemma n" in these files is that of docs/rounding.md, which also states what is assumed.
"""
