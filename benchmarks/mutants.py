"""Mutation testing of the kernel: how many small changes to proof/ do the tests notice?

It needs `pip install cosmic-ray coverage`, which the project does not depend on. Cosmic Ray makes
the mutants. Each goes into a copy of the package, and meets the quickest tests that reach its line.
"""

import argparse
import ast
import difflib
import importlib
import json
import multiprocessing
import os
import random
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import coverage
import pytest
from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from harness import print_header, print_row

TESTS = [
    "tests/proof",
    "tests/formulations",
    "tests/solvers/conic/test_planted_models.py",
    "tests/solvers/test_hard_methods.py",
    "tests/solvers/test_true_verdicts.py",
]
LEFT_OUT = {"checker.py", "compiled.py", "deadline.py"}  # the files' checker, threads and clocks
PRELOADED = ["cvxpy", "flint", "numba", "scipy.optimize", "sklearn.neighbors", "typer"]
TEST_SECONDS = 3  # that the chosen tests of one mutant take without it
MOST_SECONDS = 30  # after which a mutant counts as caught in an endless loop
MOST_BYTES = 6 << 30
FORK = multiprocessing.get_context("fork")


class Recorder:
    """A pytest plugin that notes each passing test's time, and names the lines that it reaches."""

    def __init__(self, tracer):
        self.tracer = tracer
        self.seconds = {}
        self.began = 0.0

    def pytest_runtest_setup(self, item):
        self.tracer.switch_context(item.nodeid)
        self.began = time.process_time()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.seconds[report.nodeid] = time.process_time() - self.began


def run_tests(arguments, *extra):
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    options = ["-q", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", "-m", "not slow"]
    return int(pytest.main([*options, *arguments], plugins=list(extra)))


def tests_by_line(kernel):
    """The passing tests that reach each line of each file, and the time of each."""
    tracer = coverage.Coverage(data_file=None, include=f"{kernel}/*")
    recorder = Recorder(tracer)
    tracer.start()
    run_tests(["--continue-on-collection-errors", *TESTS], recorder)
    tracer.stop()
    data = tracer.get_data()
    reached = {
        str(Path(file).relative_to(kernel)): {
            str(line): [name for name in names if name in recorder.seconds]
            for line, names in data.contexts_by_lineno(file).items()
        }
        for file in data.measured_files()
    }
    return reached, recorder.seconds


def is_annotation(tree, start):
    notes = (
        getattr(node, field, None) for node in ast.walk(tree) for field in ("annotation", "returns")
    )
    return any(
        (note.lineno, note.col_offset) <= start < (note.end_lineno, note.end_col_offset)
        for note in filter(None, notes)
    )


def all_mutants(kernel):
    """(file, operator, occurrence, (line, column)) of each."""
    operators = {name: plugins.get_operator(name) for name in sorted(plugins.operator_names())}
    for path in sorted(kernel.rglob("*.py")):
        nodes = [] if path.name in LEFT_OUT else list(ast_nodes(get_ast(path.read_text())))
        for name, operator in operators.items():
            if not operator.arguments():
                places = (place for node in nodes for place in operator().mutation_positions(node))
                for occurrence, (start, _) in enumerate(places):
                    yield str(path.relative_to(kernel)), name, occurrence, start


def chosen_tests(lines, tree, line, seconds):
    """The kernel's own tests, and then the quickest others, from one case of each test on."""
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    first = max(node.lineno for node in statements if node.lineno <= line)
    names = {*lines.get(str(line), ()), *lines.get(str(first), ())}
    names = names or set().union(*lines.values())  # a constant, or a line that no test reaches
    turns, ranks = Counter(), {}
    for name in sorted(names, key=lambda name: (seconds[name], name)):
        turns[name.partition("[")[0]] += 1
        ranks[name] = not name.startswith(TESTS[0]), turns[name.partition("[")[0]] * seconds[name]
    chosen, total = [], 0.0
    for name in sorted(names, key=ranks.get):
        if total < TEST_SECONDS:
            chosen.append(name)
            total += seconds[name]
    return chosen


def limited_run(names):
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    os._exit(run_tests(["-x", *names]))


def passes(names):
    child = FORK.Process(target=limited_run, args=(names,))
    child.start()
    child.join()
    return child.exitcode == 0


def surviving_change(path, operator, occurrence, names):
    """The mutant's new lines if the tests pass with them, and otherwise None."""
    source = path.read_text()
    mutant = mutate_code(source, plugins.get_operator(operator)(), occurrence)
    path.write_text(mutant)
    shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    try:
        survives = passes(names)
    finally:
        path.write_text(source)
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    changes = difflib.ndiff(source.splitlines(), mutant.splitlines())
    return " ".join(row[2:].strip() for row in changes if row[0] == "+") if survives else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=320, help="mutants, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="just these numbers of the draw")
    parser.add_argument("--map", type=Path, help="a file that keeps which tests reach which line")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        package = Path(find_spec("cvxmetric").origin).parent
        kernel = shutil.copytree(package, Path(folder).resolve() / "cvxmetric") / "proof"
        sys.path.insert(0, str(kernel.parents[1]))
        for name in PRELOADED:
            importlib.import_module(name)
        if arguments.map and arguments.map.exists():
            reached, seconds = json.loads(arguments.map.read_text())
        else:
            with ProcessPoolExecutor(1, FORK) as pool:
                reached, seconds = pool.submit(tests_by_line, kernel).result()
        if arguments.map:
            arguments.map.write_text(json.dumps([reached, seconds]))
        try_mutants(kernel, reached, seconds, arguments)


def try_mutants(kernel, reached, seconds, arguments):
    mutants = list(all_mutants(kernel))
    random.Random(arguments.seed).shuffle(mutants)
    if not passes(["--collect-only", *seconds]):
        raise SystemExit("the tests have changed since they were mapped")
    trees = {file: ast.parse((kernel / file).read_text()) for file in reached}
    drawn = (mutant for mutant in mutants if not is_annotation(trees[mutant[0]], mutant[3]))
    print_header(f"Survivors among {len(mutants):,} mutants", ["number", "place", "changed to"])
    outcomes = Counter()
    for number, (file, operator, occurrence, (line, _)) in zip(
        range(arguments.count), drawn, strict=False
    ):
        if arguments.only and number not in arguments.only:
            continue
        names = chosen_tests(reached[file], trees[file], line, seconds)
        change = surviving_change(kernel / file, operator, occurrence, names)
        if change is not None:
            print_row(number, f"{file}:{line}", f"`{change}`")
        outcomes["caught" if change is None else "survived"] += 1
    print(f"\n{outcomes['caught']} were caught, and {outcomes['survived']} survived.")


if __name__ == "__main__":
    main()
