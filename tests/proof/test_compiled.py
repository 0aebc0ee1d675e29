import numpy as np
from numba.core import caching

from cvxmetric.proof.compiled import for_each_pair


def first_entries(pairs, values, table):
    for p in range(len(pairs)):
        values[p] = table[pairs[p, 0], 0]


def test_a_loop_is_compiled_where_numba_has_no_folder_for_its_cache(monkeypatch):
    def refuse(_):
        raise PermissionError("a read-only file system")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    values = for_each_pair(first_entries, np.array([[1, 0], [0, 1]]), np.array([[3.0], [5.0]]))
    assert list(values) == [5, 3]
