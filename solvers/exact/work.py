"""What a step in multi-precision arithmetic costs, and how much is allowed."""

QUICK_WORK = 1e6  # multiplications in a step, at which a whole run takes a few seconds
MOST_WORK = 3e8  # about ten seconds a step


def step_work(d: int, views: int, pairs: int) -> float:
    """About the multiplications in one step. One made from Python counts as ten."""
    entries = d * (d + 1) / 2
    system = min(pairs, entries)
    return system**2 * (pairs + entries) + 10 * pairs * (entries * (3 + views / 10) + 2 * d + 60)


def lasso_work(doublets: int, views: int) -> float:
    """About the multiplications in one step. One made from Python counts as ten."""
    return views * doublets * (2 * doublets**2 + 60 * doublets + 500)
