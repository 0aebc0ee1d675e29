"""Does max_time hold at large sizes? The promise is the limit, plus a fifth, plus one second."""

import argparse
import warnings
from functools import partial

import numpy as np
from harness import print_header, print_row, timed

import cvxmetric as cm

LIMIT = 2.0


def data(samples, widths, pairs):
    rng, y = np.random.default_rng(0), np.arange(samples) % 10
    views = [(rng.normal(size=(10, w))[y] + rng.normal(size=(samples, w))) / w**0.5 for w in widths]
    first = rng.integers(samples, size=pairs)
    steps = np.where(np.arange(pairs) % 2, 10 * rng.integers(1, samples // 10, pairs), 1)
    rows = np.column_stack([first, (first + steps) % samples])
    return views, rows, np.where(y[rows[:, 0]] == y[rows[:, 1]], 1, -1)


def lasso(views, pairs, labels):
    return cm.GroupLasso.from_doublets(views, pairs, -labels, 1e-3 * len(pairs))


def triplets(kind):
    def build(views, pairs, labels):
        rows = np.arange(len(views[0]))
        return kind(views, np.column_stack([rows, (rows + 10) % len(rows)]), rows % 10)

    return build


# name: (what builds it, samples, widths, pairs)
CASES = {
    "M-step, wide": (cm.MetricStep, 100, [5000] * 2, 200),
    "M-step, wide and tall": (cm.MetricStep, 6000, [5000], 10_000),
    "M-step, d = 1,000": (cm.MetricStep, 5000, [1000] * 2, 50_000),
    "M-step, many pairs": (cm.MetricStep, 5000, [30] * 6, 5_000_000),
    "group lasso": (lasso, 5000, [300] * 3, 500_000),
    "all of HM3L": (cm.HierarchicalMetric, 5000, [2000] * 2, 1_000_000),
    "ITML": (cm.ITMLProblem, 3000, [2000], 50_000),
    "PMML": (cm.PMMLProblem, 2000, [100] * 3, 2_000_000),
    "MMC": (cm.MMCProblem, 2000, [100], 2_000_000),
    "MWH": (cm.MWHProblem, 2000, [100], 2_000_000),
    "GMML": (cm.GMMLProblem, 3000, [2000], 20_000),
    "LM3L": (cm.LM3LProblem, 2000, [500] * 3, 50_000),
    "MKE": (triplets(cm.MKEProblem), 10_000, [300] * 3, 1),
}


# (method, settings, samples, widths)
FITS = [
    *((name, {"pairs": "all"}, 2000, [100]) for name in ("HM3L", "MMC", "MWH")),
    ("HM3L", {"early_stopping": False}, 210, [1302, 48, 512, 100, 256, 210]),
    ("HM3L", {}, 5000, [4096] * 2),
    ("HM3L", {"missing_views": True}, 45_000, [200] * 7),
    ("MTSRML", {"pairs": "all"}, 1000, [1000] * 3),
    ("MTSRML", {"missing_views": True}, 5000, [40] * 20),
    ("MTSRML", {}, 100_000, [100] * 2),
    ("ITML", {}, 3000, [2000]),
    ("LDML", {"pairs": "all"}, 3000, [100]),
    ("GMML", {}, 3000, [3000]),
    ("GMML", {"pairs": "all"}, 1000, [600]),
    ("EMGMML", {"pairs": "neighbors"}, 50_000, [100] * 3),
    ("PMML", {}, 2000, [1000] * 3),
    ("LM3L", {"max_features": None}, 2000, [500] * 3),
    ("LMNN", {"max_samples": None}, 6000, [1000]),
    ("HMML", {}, 20_000, [500] * 3),
    ("MKE", {"n_landmarks": 3000}, 20_000, [300] * 3),
]


def solves():
    columns = ["problem", "samples", "widths", "pairs", "status", "iterations", "seconds"]
    print_header(f"Runs with max_time = {LIMIT:g}", columns)
    for name, (build, *sizes) in CASES.items():
        seconds, solution = timed(partial(cm.solve, build(*data(*sizes)), max_time=LIMIT))
        print_row(name, *sizes, solution.status, solution.iterations, seconds)
        yield seconds


def fits():
    columns = ["method", "settings", "samples", "widths", "used only", "iterations", "seconds"]
    print_header(f"Fits with max_time = {LIMIT:g}", columns)
    for name, settings, samples, widths in FITS:
        views, y = data(samples, widths, 1)[0], np.arange(samples) % 10
        if settings.get("missing_views"):
            for k, view in enumerate(views[1:]):
                view[np.random.default_rng(k).random(samples) < 0.3] = np.nan
        model = getattr(cm, name)(max_time=LIMIT, random_state=0, **settings)
        with warnings.catch_warnings(record=True, action="always") as notes:
            seconds, _ = timed(partial(model.fit, views, y))
        cuts = "".join(str(note.message).partition(f"{name} used ")[2] for note in notes)
        shape = widths if len(set(widths)) > 1 else f"{len(widths)} x {widths[0]}"
        print_row(name, settings, samples, shape, cuts, model.solution_.iterations, seconds)
        yield seconds


def main():
    parts = {"solves": solves, "fits": fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    slowest = max(max(part()) for name, part in parts.items() if only in (None, name))
    raise SystemExit(slowest > 1.2 * LIMIT + 1)


if __name__ == "__main__":
    main()
