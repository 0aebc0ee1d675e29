"""The fast linear maps that our solvers work with. No CVXPY declaration uses them."""
