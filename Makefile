PYTHON ?= python3
BIN := .venv/bin
FOLDERS := api datasets estimators formulations solvers validation
# A strict editable install links file by file, so it is redone when the list of files changes.
FILES := $(shell find $(FOLDERS) -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
BENCHMARKS := step_speed lasso_speed step_scale lasso_scale robustness estimator_sizes \
	versus_metric_learn

.PHONY: demo test test-slow test-all lint bench accuracy

demo: .venv/linked-$(FILES)
	@$(BIN)/cvxmetric check

PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

test: .venv/extra-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/extra-dev
	$(PYTEST) -m slow

test-all: test test-slow

lint: .venv/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p cvxmetric

bench: .venv/extra-bench
	@failed=0; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || failed=1; done; \
	exit $$failed

# DATA is a folder of .npz data sets. Without it only the handwritten digits are used.
accuracy: .venv/linked-$(FILES)
	$(BIN)/python benchmarks/accuracy.py --jobs -1 $(if $(DATA),--data "$(DATA)")

INSTALL = $(BIN)/pip install -q --disable-pip-version-check --config-settings editable_mode=strict

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/linked-$(FILES): pyproject.toml | $(BIN)/pip
	@echo "Installing cvxmetric in .venv"
	@$(INSTALL) -e .
	@rm -f .venv/linked-* && touch $@

.venv/extra-%: pyproject.toml | .venv/linked-$(FILES)
	@$(INSTALL) -e '.[$*]'
	@touch $@
