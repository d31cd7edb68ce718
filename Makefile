# The first of these that pyproject.toml allows, unless PYTHON names another.
PYTHONS := python3 python3.14 python3.13 python3.12 python3.11
SUITS := import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
FOUND = $(shell for p in $(or $(PYTHON),$(PYTHONS)); do \
	$$p -c '$(SUITS)' 2>/dev/null && echo $$p && break; done)
VENV = $(or $(FOUND),$(error Notify needs Python 3.11 to 3.14 with its venv module (on Debian, \
	python3-venv). Tried: $(or $(PYTHON),$(PYTHONS)). Install one, or give PYTHON=/path/to/python)) -m venv

BIN := .venv/bin
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed

.PHONY: bench demo test quick chaos lint install compiled lock

demo: $(RUNNABLE)
	$(BIN)/notify demo

# One more than two cores, since tests with servers also wait. Each job costs a broker.
JOBS := 3
# Every job imports every test, so pytest should keep the bytecode that it rewrites.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest

test: compiled
	$(PYTEST) --numprocesses $(JOBS)

quick: compiled
	$(PYTEST) --numprocesses 2 -m 'not servers'

# SEEDS="1 2 3" repeats runs, and SCENARIOS=crashes narrows them. By default: one random seed.
chaos: compiled
	SEEDS="$(SEEDS)" SCENARIOS="$(SCENARIOS)" $(BIN)/pytest --quiet --exitfirst tests/chaos/suite.py
	$(BIN)/python -m tests.simulation 0 200

# TRIALS="latency idle" runs others, and TRIALS=all every one: see `python -m bench --help`.
bench: compiled bench/.venv/installed
	$(BIN)/python -m bench $(or $(TRIALS),peers)

bench/.venv/installed: bench/requirements.txt
	$(VENV) bench/.venv
	bench/.venv/bin/pip install --quiet --requirement $<
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile afresh.
compiled: $(INSTALLED)
	$(BIN)/python -m compileall -q schemas delivery providers streams rate_limits configuration \
		projections agents notify

$(BIN)/pip:
	$(VENV) .venv

# The demo does not wait for the tests' tools.
$(RUNNABLE): pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[local]'
	touch $@

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[local,dev]'
	touch $@ $(RUNNABLE)

# Needs uv. The lock holds names and versions only, so it installs from any index.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
