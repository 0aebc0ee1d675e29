PYTHON ?= python3
BIN := .venv/bin
FOLDERS := api datasets estimators formulations proof solvers validation
# A strict editable install links file by file, so it is redone when the list of files changes.
FILES := $(shell find $(FOLDERS) -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
# A benchmark is a script that runs by itself; the others there are imported or have their own rule.
BENCHMARKS := $(filter-out %/accuracy.py %/libraries.py %/mutants.py %_peer.py,$(shell grep -l __main__ benchmarks/*.py))

.PHONY: demo test test-slow test-all lint docs pictures bench accuracy

demo: .venv/linked-$(FILES)
	@mkdir -p build
	@$(BIN)/cvxmetric check --plot build/gaps.png
	@echo "The gaps are plotted in build/gaps.png"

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

docs: .venv/extra-docs
	rm -rf build/docs
	$(BIN)/sphinx-build -q --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html"

pictures: .venv/linked-$(FILES)
	$(BIN)/python docs/_site/pictures.py

bench: .venv/extra-bench
	@failed=0; for script in $(BENCHMARKS); do $(BIN)/python $$script || failed=1; done; exit $$failed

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
