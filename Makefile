PYTHON ?= python3
TASK ?=
ARGS ?=
PRECOMPILE ?= .venv/lib src
SKILLS := ant$(patsubst preset=%,-%,$(filter-out preset=fast,$(filter preset=%,$(ARGS))))-skills
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install train transfer test test-all lint wheel format bench docs ui

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --no-compile --editable '.[dev]'
	@# Faster than pip's compilation, which uses one core and includes the libraries' own tests.
	-$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' $(PRECOMPILE)
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) --editable '.[$*]'
	touch $@

train: install
	$(BIN)/lsr train task=$(or $(TASK),ant) $(ARGS)

# Unless ARGS names other skills, this takes the ant's latest, and trains some if there are none.
transfer: install
ifeq ($(filter skills=%,$(ARGS)),)
	$(BIN)/lsr models show $(SKILLS) 2>/dev/null || $(BIN)/lsr train task=ant $(filter preset=%,$(ARGS))
endif
	$(BIN)/lsr transfer task=$(or $(TASK),maze) skills=models:/$(SKILLS)/latest $(ARGS)

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup -m 'not slow' $(ARGS)

test-all: .venv/installed-ray
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel: install
	tools/check_wheel.sh

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/installed-bench
	$(BIN)/python tools/benchmarks/sac_throughput.py $(ARGS)
	$(BIN)/python tools/benchmarks/components.py
	$(BIN)/python tools/benchmarks/time_to_success.py

docs: install
	$(BIN)/python tools/config_reference.py > docs/config.md

ui: install
	$(BIN)/lsr ui $(ARGS)
