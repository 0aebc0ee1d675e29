"""Calling a backend so that Ctrl-C raises. SCS and ECOS trap the signal for themselves."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import cvxpy as cp

SCS_SOLVED, SCS_INTERRUPTED, ECOS_INTERRUPTED = 1, -5, -4
RECLAIM_SECONDS = 0.002  # the longest that SCS's set-up may hold the signal


def solve_via_data(
    declared: cp.Problem, chain: Any, data: dict[str, Any], warm: bool, verbose: bool, options: Any
) -> Any:
    """What the chain's own method gives."""
    name = chain.solver.name()
    if name == "SCS":
        result = _scs(data, declared._solver_cache, warm, verbose, options)
        interrupted = result["info"]["status_val"] == SCS_INTERRUPTED
    else:
        result = chain.solve_via_data(declared, data, warm, verbose, options)
        interrupted = name == "ECOS" and result["info"]["exitFlag"] == ECOS_INTERRUPTED
    if interrupted:
        raise KeyboardInterrupt
    return result


def _scs(
    data: dict[str, Any], cache: dict[str, Any], warm: bool, verbose: bool, options: Any
) -> Any:
    """SCS reports a Ctrl-C in its iterations but forgets one in its set-up, so we part them."""
    import scs
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS, dims_to_solver_dict

    arrays = {name: data[name] for name in "AbcP" if name in data}
    cones = dims_to_solver_dict(data["dims"])
    options = SCS.parse_solver_options(options)
    solver = _keeping_the_signal(lambda: scs.SCS(arrays, cones, verbose=verbose, **options))
    start = {name: cache["SCS"][name] for name in "xys"} if warm and "SCS" in cache else {}
    result = solver.solve(**start)
    if result["info"]["status_val"] == SCS_SOLVED:
        cache["SCS"] = result
    return result


def _keeping_the_signal(work: Callable[[], Any]) -> Any:
    """Work in another thread, while this one puts Python's handler back. The work is finished."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        return work()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while wait([future], RECLAIM_SECONDS).not_done:
            signal.signal(signal.SIGINT, handler)
        return future.result()
