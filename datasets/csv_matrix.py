"""A CSV file that holds one matrix of numbers, perhaps with a header and row names."""

from __future__ import annotations

from pathlib import Path

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import Matrix
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import in_counting_order, series_of
from cvxmetric.datasets.options import Options, listed


def read_matrix(path: Path, options: Options) -> Matrix:
    table = Columns(path, options, Budget())
    table.open(account := Account())
    table.take_sample_names()
    values, names = table.values(table.features()), [table.names[k] for k in table.free]
    if len(set(map(series_of, names))) == 1 and names != sorted(names, key=in_counting_order):
        account.note(f"the columns are read in the order they have: {listed(names)}")
    account.warn(path)
    return values
