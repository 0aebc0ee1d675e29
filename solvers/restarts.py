"""When a primal-dual method restarts: the rules of PDLP (Applegate and others, 2021)."""

SHORTEST_EPOCH = 10  # steps: a restart costs a pass over all the data
SUFFICIENT, NECESSARY = 0.2, 0.8  # shares of the epoch's first residual
ARTIFICIAL = 0.36  # of all steps so far, which no epoch outlasts


def calls_restart(k: int, steps: int, first: float, previous: float, residual: float) -> bool:
    """After step k of an epoch and `steps` in all, from that epoch's fixed-point residuals."""
    stalls = previous < residual <= NECESSARY * first
    is_due = residual <= SUFFICIENT * first or stalls or k >= ARTIFICIAL * steps
    return k >= SHORTEST_EPOCH and is_due
