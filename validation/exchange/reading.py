"""Reading a problem from any file, by the file's name."""

from __future__ import annotations

import gzip
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.limits import ForeignFileError, about, parsing, require_file
from cvxmetric.datasets.problem_files import (
    PROBLEM_SUFFIXES,
    TEXT_FORMATS,
    Layout,
    format_suffix,
    is_gzipped,
    layout_of,
)
from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.exchange.archive import read_variables
from cvxmetric.validation.exchange.cbf_reader import parse_cbf
from cvxmetric.validation.exchange.matlab_reader import parse_matlab
from cvxmetric.validation.exchange.mps_reader import parse_mps
from cvxmetric.validation.exchange.sdpa_reader import parse_sdpa
from cvxmetric.validation.exchange.storage import load_problem
from cvxmetric.validation.exchange.text import MOST_BYTES, read_text
from cvxmetric.validation.files import PathLike

CHUNK = 1 << 20  # bytes that are unpacked at a time


def read_problem(path: PathLike) -> Problem:
    """Read a convex problem from a file in one of the field's formats, or from one of ours.

    Parameters
    ----------
    path : str or path
        The name gives the format, in any letter case and with or without .gz after it: .mps or
        .qps (fixed or free), .cbf, .dat-s or .sdpa (sparse SDPA), .dat (dense SDPA), .mat
        (SeDuMi's, or a quadratic program), or the .npz or .mat file that `save` wrote.

    Returns
    -------
    Problem
        Its x is the file's own vector of variables, and a maximisation has `maximised` set. Each
        number is the float that is nearest to what the file says.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or past a limit on its size, or if it has integer
        variables or is otherwise not convex. The message names the cause.

    Warns
    -----
    UserWarning
        For a part of the file that is not part of the problem, and for a large bound that is read
        as infinite.
    """
    suffix = format_suffix(path)
    account = Account()
    with _unpacked(Path(path)) as plain:
        if suffix not in PROBLEM_SUFFIXES:
            raise ForeignFileError(
                f"the name of a problem's file must end in {', '.join(PROBLEM_SUFFIXES)}, "
                "or in one of those and .gz"
            )
        if suffix in TEXT_FORMATS:
            problem: Problem = _from_text(read_text(plain), suffix, account)
        else:
            problem = _from_variables(plain, account)
    account.warn(path)
    return problem


def read_sdpa(path: PathLike) -> ConicProblem:
    """Read a file in SDPA's format, whatever its name. `read_problem` reads other formats too.

    Parameters
    ----------
    path : str or path
        Comments begin with " or *. Braces, parentheses and commas count as spaces. A file named
        .dat may be dense, and one named .gz is unpacked.

    Returns
    -------
    Problem
        min c'x such that x_1 F_1 + ... + x_m F_m - F_0 is PSD. Its constraints are the blocks.
    """
    with _unpacked(Path(path)) as plain:
        return parse_sdpa(read_text(plain), may_be_dense=format_suffix(path) == ".dat")


def _from_text(text: str, suffix: str, account: Account) -> ConicProblem:
    if suffix in (".mps", ".qps"):
        return parse_mps(text, account)
    if suffix == ".dat":
        with about("read as SDPA, by its name"):  # tables of data are named so too
            return parse_sdpa(text, may_be_dense=True)
    return parse_cbf(text) if suffix == ".cbf" else parse_sdpa(text)


def _from_variables(path: Path, account: Account) -> Problem:
    variables = read_variables(path)
    layout = layout_of(variables)
    if layout is None:
        raise ForeignFileError(
            "not written by cvxmetric.save or `cvxmetric export`, and its variables are not "
            "those of SeDuMi (A, b, c, K) or of a quadratic program"
        )
    return (
        load_problem(path) if layout is Layout.SAVED else parse_matlab(variables, layout, account)
    )


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """The file, or a scratch copy of what it packs. Any ValueError begins with the file's name."""
    plain = path = path.expanduser()
    try:
        require_file(path)
        if not is_gzipped(path):
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            plain = Path(folder, path.stem)
            _unpack(path, plain)
            yield plain
    except ValueError as error:
        kind = type(error) if isinstance(error, ForeignFileError | TooLargeError) else ValueError
        raise kind(f"{path}: {str(error).removeprefix(f'{plain}: ')}") from None


def _unpack(packed: Path, plain: Path) -> None:
    with gzip.open(packed) as source, plain.open("wb") as target:
        while target.tell() <= MOST_BYTES:
            with parsing("a gzip"):
                chunk = source.read(CHUNK)
            if not chunk:
                return
            target.write(chunk)
    raise TooLargeError(f"it unpacks to more than {MOST_BYTES:,} bytes")
