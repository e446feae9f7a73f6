# The release in .python-version where it is installed, because Ray requires it. Otherwise python3.
PYTHON ?= $(shell for name in python$$(cat .python-version) python3.15 python3; do \
	$$name -c "" 2>/dev/null && echo $$name && break; done)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/.ready

.PHONY: demo test test-slow lint reference

demo: $(READY)
	$(BIN)/heedful forecast examples/sf_temperatures.csv --horizon 48 --out demo.csv --report demo.html
	@echo "The forecast is in demo.csv. Open demo.html in a browser."

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m "not slow and not downloads"

test-slow: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m "slow and not downloads"

reference: $(READY)
	$(BIN)/python docs/make_reference.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
