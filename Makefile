# Every target builds its environment when it is missing. See docs/install.md.
VENV ?= .venv
export VENV
# Modules are compiled on their first use, and torch is slow to import until they are kept.
unexport PYTHONDONTWRITEBYTECODE
# `make bench` times real speech once the mini recipe has run, and generated scores until then.
RECIPE ?= $(patsubst %/exp/model.json,%,$(wildcard egs/librispeech/out/mini/exp/model.json))
RUN = $(VENV)/bin/python

.PHONY: help venv demo demo-k2 test lint pins bench scaling install-check gpu-check gpu-wheels

help:
	@echo "make demo           train and decode on generated speech, in out/demo"
	@echo "make demo-k2        the same on the k2 engine, in out/demo-k2"
	@echo "make test           run the tests (ARGS='-k lexicon' is passed to pytest)"
	@echo "make lint           check style, types and the layers"
	@echo "make pins           pin new dependencies in constraints/ (ARGS=--upgrade moves every pin)"
	@echo "make bench          time the engines (ARGS is passed to snowfall-like bench)"
	@echo "make scaling        time and memory of four stages at two sizes (ARGS=--help)"
	@echo "make install-check  install from a wheel and from git, and run the demo in each"
	@echo "make gpu-check      check and time everything on a GPU (ARGS='--device cpu' rehearses)"
	@echo "make gpu-wheels     gather what gpu-check needs on a machine with no network"
	@echo "make venv           only build $(VENV)"

venv:
	@local/venv.sh

demo: venv
	@$(RUN) -m snowfall_like demo --out out/demo $(ARGS)

demo-k2: venv
	@python=$$(local/k2_python.sh) && \
	  "$$python" -m snowfall_like demo --out out/demo-k2 $(ARGS) objective.engine=k2

test:
	@local/test.sh $(ARGS)

lint:
	@local/venv.sh lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports --no-cache

pins:
	@local/pin.sh $(ARGS)

bench:
	@local/venv.sh bench
	@$(RUN) -m snowfall_like bench $(RECIPE) $(ARGS)

scaling: venv
	@$(RUN) -m local.measure_scaling $(ARGS)

install-check:
	local/install_check.sh $(ARGS)

gpu-check:
	@local/gpu_check.sh $(ARGS)

gpu-wheels:
	@python=$$(local/find_python.sh 3.12) && "$$python" local/gpu_wheels.py $(ARGS)
