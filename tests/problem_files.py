"""Tiny problems in the field's formats, each with an optimum that was found by hand."""

import gzip
import io
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.io import savemat

import cvxmetric as cm

# min x + 2 y - z + 10 with x + y >= 2, y - z = -1, 1 <= x + z <= 4, x <= 1.5, y >= 0 and z free.
# With z = y + 1 it is x + y + 9, so the optimum is 11.
MPS = """NAME          TINY
ROWS
 N  COST
 G  DEMAND
 E  LINK
 L  ROOM
COLUMNS
    X         COST               1.0   DEMAND             1.0
    X         ROOM               1.0
    Y         COST               2.0   DEMAND             1.0
    Y         LINK               1.0
    Z         COST              -1.0   LINK              -1.0
    Z         ROOM               1.0
RHS
    RHS       COST             -10.0   DEMAND             2.0
    RHS       LINK              -1.0   ROOM               4.0
RANGES
    RNG       ROOM               3.0
BOUNDS
 UP BND       X                  1.5
 FR BND       Z
ENDATA
"""

# min x^2 + x y + y^2 - 3 x with x + y >= 1.5 and x, y >= 0. It is -2.25, at (1.5, 0).
QPS = """NAME QUADRATIC
ROWS
 N cost
 G sum
COLUMNS
 x cost -3 sum 1
 y sum 1
RHS
 rhs sum 1.5
QUADOBJ
 x x 2
 x y 1
 y y 2
ENDATA
"""

# max 7 - x0 - x1 with x0 >= |(3, 4)|, x1 >= 0, and x1 - 0.5 >= 0. It is 1.5, at (5, 0.5).
CBF = """VER
1

OBJSENSE
MAX

VAR
2 2
F 1
L+ 1

CON
4 2
Q 3
L- 1

OBJACOORD
2
0 -1.0
1 -1.0

OBJBCOORD
7.0

ACOORD
2
0 0 1.0
3 1 -1.0

BCOORD
3
1 3.0
2 4.0
3 0.5
"""

# min x + y with [x 1; 1 y] PSD and x >= 2. It is 2.5, at (2, 0.5).
SDPA = """2
2
2 -1
1 1
0 1 1 2 -1
0 2 1 1 2
1 1 1 1 1
1 2 1 1 1
2 1 2 2 1
"""
DENSE_SDPA = """"The same, with whole matrices.
2 = mDIM
2 = nBLOCK
(2, -1) = bLOCKsTRUCT
{1, 1}
{ { {0, -1}, {-1, 0} }
  {2} }
{ { {1, 0}, {0, 0} }
  {1} }
{ { {0, 0}, {0, 1} }
  {0} }
"""


def sedumi():
    """x = (f, l, (t, u), (p, q, w), X), to minimise f + l + t + p + tr X.

    With f = -1, u = 3, q = 1, w = 2 and X_12 = 1, it is -1 + 0 + 3 + 2 + 2 = 6.
    """
    A = np.zeros((5, 11))
    A[[0, 1, 2, 3, 4, 4], [0, 3, 5, 6, 8, 9]] = [1, 1, 1, 1, 0.5, 0.5]
    return {
        "A": sparse.csc_array(A),
        "b": np.array([-1.0, 3, 1, 2, 1]),
        "c": np.array([1.0, 1, 1, 0, 1, 0, 0, 1, 0, 0, 1]),
        "K": {"f": 1, "l": 1, "q": 2, "r": 3, "s": 2},
    }


def quadprog():
    """The problem of QPS."""
    H, f = np.array([[2.0, 1], [1, 2]]), np.array([-3.0, 0])
    return {"H": H, "f": f, "A": [[-1.0, -1]], "b": -1.5, "lb": np.zeros(2)}


# The content, the optimum in the file's own sense, and an optimal point.
FILES = {
    "p.mps": (MPS, 11.0, [1, 1, 2]),
    "p.qps": (QPS, -2.25, [1.5, 0]),
    "p.cbf": (CBF, 1.5, [5, 0.5]),
    "p.dat-s": (SDPA, 2.5, [2, 0.5]),
    "p.dat": (DENSE_SDPA, 2.5, [2, 0.5]),
    "sedumi.mat": (sedumi(), 6.0, [-1, 0, 3, 3, 2, 1, 2, 1, 1, 1, 1]),
    "quadprog.mat": (quadprog(), -2.25, [1.5, 0]),
}


def write(path, content):
    """Text, or the variables of a MATLAB file. It is packed if the name says so."""
    packed = io.BytesIO()
    if isinstance(content, dict):
        savemat(packed, content)
    else:
        packed.write(content.encode() if isinstance(content, str) else content)
    is_gzipped = str(path).lower().endswith(".gz")
    Path(path).write_bytes(gzip.compress(packed.getvalue()) if is_gzipped else packed.getvalue())
    return path


def optimum(problem):
    """In the problem's own sense, and proved to 1e-7."""
    solution = cm.solve(problem, tol=1e-7)
    assert solution.status == "optimal"
    return -solution.objective if problem.maximised else solution.objective
