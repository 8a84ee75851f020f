BIN := .venv/bin
REQUIRED_VERSION := $(shell cat .python-version)
# `make setup PYTHON=PATH` names the interpreter.
BASE_PYTHON = $(or $(shell scripts/find-python $(PYTHON)),$(error fewstep needs Python $(REQUIRED_VERSION) or newer: install it, or set PYTHON to its path))
PRINT_VERSION := -c 'import sys; print(sys.version_info[:2])'
INSTALL := $(BIN)/python -m pip install --only-binary :all: --constraint constraints.txt --editable
# The GPU targets also run without a .venv, in an environment that already has the dependencies.
ANY_PYTHON = $(or $(wildcard $(BIN)/python),$(PYTHON),python3)
OPTIONAL_SETUP := $(if $(wildcard $(BIN)/python),setup)
BUNDLED := models/fewstep_models/bundled
METHODS := fm reflow shortcut meanflow

.PHONY: setup serve test test-slow test-install test-ray test-cuda endurance parity lint bench bench-wide bench-gpu bench-precision bench-ring bench-fashion ring-models fashion-models FORCE

setup: .venv/installed

# Recreates a .venv of another Python version. Otherwise the file keeps its timestamp, and nothing is installed again.
.venv/pyvenv.cfg: FORCE
	@python='$(BASE_PYTHON)'; \
	if [ "$$($(BIN)/python $(PRINT_VERSION) 2>&1)" != "$$("$$python" $(PRINT_VERSION))" ]; then \
		echo "creating .venv with $$python"; "$$python" -m venv --clear .venv; \
	else \
		$(BIN)/python -c 'import pip' 2>/dev/null || $(BIN)/python -m ensurepip --default-pip; \
	fi

.venv/installed-server: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) '.[dev,features,orbax,vae]'
	touch $@ .venv/installed-server

serve: .venv/installed-server
	$(BIN)/fewstep serve $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: setup
	$(BIN)/pytest -m slow

test-install: setup
	$(BIN)/pytest -m install tests/deploy

test-ray: setup
	$(INSTALL) '.[ray]' --quiet
	$(BIN)/pytest -m ray tests/scaling

endurance: setup
	$(BIN)/pytest -m endurance -rP

test-cuda: $(OPTIONAL_SETUP)
	$(ANY_PYTHON) -m pytest -m cuda tests/cuda

# FEWSTEP_GOLDEN names the folder of checkpoints and outputs that each upstream's own code wrote.
parity: setup
	$(BIN)/pytest -m parity tests/parity

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python benchmarks/rivals.py $(ARGS)

bench-wide: setup
	$(BIN)/python benchmarks/wide.py $(ARGS)

bench-gpu: $(OPTIONAL_SETUP)
	PYTHONPATH=models:service timeout 480 $(ANY_PYTHON) benchmarks/gpu.py

bench-precision: setup
	$(BIN)/python benchmarks/precision.py $(ARGS)

bench-ring: setup
	$(BIN)/python benchmarks/ring.py build/ring

bench-fashion: setup
	$(BIN)/python benchmarks/fashion.py $(ARGS)

# Each model is trained in build/, where a stopped run goes on, and then bundled.
ring-models: $(METHODS:%=build/ring-%.safetensors)
	cp $^ $(BUNDLED)

fashion-models: $(METHODS:%=build/fashion-%.safetensors)
	cp $^ $(BUNDLED)

RING = $(BIN)/fewstep train --data ring --iterations 30000 --compile -o $@
FASHION = $(BIN)/fewstep train --data fashion --compile --half -o $@

build/ring-fm.safetensors: | setup
	$(RING) fm
build/ring-reflow.safetensors: build/ring-fm.safetensors
	$(RING) reflow --teacher $<
build/ring-shortcut.safetensors build/ring-meanflow.safetensors: build/ring-%.safetensors: build/ring-fm.safetensors
	$(RING) $* --init $<

build/fashion-fm.safetensors: | setup
	$(FASHION) fm --batch 128 --iterations 6000
# The others take several runs each.
build/first-shortcut.safetensors: build/fashion-fm.safetensors
	$(FASHION) shortcut --init $< --jump-share 0.5 --iterations 14000 --learning-rate 0.002
build/fashion-shortcut.safetensors: build/first-shortcut.safetensors
	$(FASHION) shortcut --init $< --jump-share 0.5 --iterations 12000 --learning-rate 0.0015 --seed 1
build/first-reflow.safetensors: build/fashion-fm.safetensors
	$(FASHION) reflow --teacher $< --pairs 32000 --teacher-steps 10 --iterations 7000
build/second-reflow.safetensors: build/fashion-fm.safetensors build/first-reflow.safetensors
	$(FASHION) reflow --teacher $< --init $(lastword $^) --pairs 48000 --teacher-steps 10 --iterations 10000 --seed 1
build/fashion-reflow.safetensors: build/fashion-fm.safetensors build/second-reflow.safetensors
	$(FASHION) reflow --teacher $< --init $(lastword $^) --pairs 100000 --teacher-steps 6 --jump-share 0.9 \
		--iterations 16000 --learning-rate 0.003 --seed 2
build/first-meanflow.safetensors: build/fashion-fm.safetensors
	$(FASHION) meanflow --init $< --jump-share 0.5 --iterations 6000
build/fashion-meanflow.safetensors: build/first-meanflow.safetensors
	$(FASHION) meanflow --init $< --jump-share 0.5 --iterations 8000 --learning-rate 0.002 --seed 1
