PYTHON ?= python3.11
BIN := .venv/bin
# Ray needs an older grpcio on macOS than the one that Linux resolves.
MACOS_GRPCIO := grpcio==1.49.1 ; sys_platform == "darwin"

.PHONY: demo test test-unit install lock

demo: install
	$(BIN)/tkgdist train demo

test: install
	$(BIN)/ruff .
	$(BIN)/black --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadgroup

test-unit: install
	$(BIN)/pytest -q -n 2 --dist loadgroup tests/unit

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet '.[dev]'
	build/lock/bin/pip freeze --all --exclude tkgdist --exclude pip \
	  | sed 's/^grpcio==.*/$(MACOS_GRPCIO)\n& ; sys_platform != "darwin"/' > requirements.lock
