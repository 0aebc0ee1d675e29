"""Arithmetic that knows its own rounding. Verdicts are computed with it, and no solver uses it.

It assumes IEEE 754 doubles, a BLAS that adds the products of an entry in some order (so no
Strassen multiplication), and logarithms and exponentials within 8 units of the last place.
"""
