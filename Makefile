# Every target builds its environment when it is missing. See docs/install.md.
VENV ?= .venv
export VENV
# `make bench` times real speech once the mini recipe has run, and generated scores until then.
RECIPE ?= $(patsubst %/exp/model.json,%,$(wildcard egs/librispeech/out/mini/exp/model.json))
RUN = $(VENV)/bin/python

.PHONY: help venv demo test lint bench scaling install-check gpu-check gpu-wheels

help:
	@echo "make demo           train and decode on generated speech, in out/demo"
	@echo "make test           run the tests (ARGS='-k lexicon' is passed to pytest)"
	@echo "make lint           check style, types and the layers"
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

test:
	@local/venv.sh test export neural-lm
	@local/venv.sh kenlm || echo "kenlm does not compile here, so the tests against it are skipped"
	$(RUN) -m pytest $(ARGS)

lint:
	@local/venv.sh lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports --no-cache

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
