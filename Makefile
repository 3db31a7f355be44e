# Each target sets up its dependencies. A sourced ROS is used; without one, ROS comes from wheels,
# on the Python in .python-version.

VENV := .venv$(if $(ROS_DISTRO),-$(ROS_DISTRO))
BIN := $(VENV)/bin
# JetPack 6's Python and libraries, with the oldest ROS that has wheels.
OLDEST := .venv-oldest
OLDEST_PYTHON := 3.10
OLDEST_TENSORRT := 10.3.0

SETUP := .python-version setup.py scripts/setup.sh $(wildcard requirements/*.txt)
FETCH_MODEL := -c "from reflect_depth_ros import Config, Pipeline; Pipeline(Config())"
FETCH_TRAINING_CONFIG := -c "from huggingface_hub import hf_hub_download; \
	from reflect_depth_ros.config.pretrained import DINOV2_SMALL as backbone; \
	hf_hub_download(backbone.name, 'config.json', revision=backbone.revision)"
# These start DDS, Dask or a browser, and get loopback as their only network.
ISOLATED_TESTS := test/manual test/nodes test/offline test/labels/test_dask_executor.py \
	test/reports/test_browser.py test/training/test_torchrun.py
# Repeated on the oldest versions. Of the slow command and node tests, only the end-to-end ones
# fit CI's 15 minutes; `make test-oldest RUNTIME_TESTS="test/cli test/nodes"` runs them all.
RUNTIME_TESTS := $(addprefix test/,cli/test_recording_commands.py compute config depth geometry \
	inference ingest mapping messages nodes/runtime nodes/test_launched.py \
	nodes/test_outgoing_messages.py recordings scripts storage test_environment.py)
FUZZ_SECONDS ?= 30
FUZZ_SEED ?= $(shell date +%s)
KIT_FOR ?= jetpack6

.PHONY: demo demo-learn test lint test-core test-isolated test-oldest test-install test-manual test-stalled fuzz benchmark kit docs
# uv installs no bytecode, so without a cache every process would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

demo: $(VENV)/.runtime
	$(BIN)/python scripts/demo.py

demo-learn: $(VENV)/.training
	$(BIN)/python scripts/demo_learn.py

# Two parts at a time, with one thread each. The first set-up runs alone, since it may need apt's lock.
test: $(VENV)/.runtime
	@echo "Testing, for about ten minutes. Each part prints when it ends."
	@OMP_NUM_THREADS=1 $(MAKE) --no-print-directory --jobs 2 --output-sync --keep-going \
		test-core test-oldest test-isolated $(EXTRA_TESTS) lint

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-core: $(VENV)/.dev
	$(BIN)/python -m pytest $(addprefix --ignore ,$(ISOLATED_TESTS) test/install)

test-isolated: $(VENV)/.dev
	$(BIN)/python $(FETCH_MODEL)
	$(BIN)/python $(FETCH_TRAINING_CONFIG)
	scripts/isolated.sh $(BIN)/python -m pytest $(ISOLATED_TESTS) --ignore test/manual/test_manual_runs.py

ifdef ROS_DISTRO
test-oldest:
	@echo "Skipping the oldest versions: they need a shell with no ROS sourced."
	@test -z "$(CI)"
else
# The set-up is in the recipe, so that this long part keeps its job slot and starts early.
test-oldest:
	$(MAKE) --no-print-directory $(OLDEST)/.runtime
	$(OLDEST)/bin/python $(FETCH_MODEL)
	scripts/isolated.sh $(OLDEST)/bin/python -m pytest $(RUNTIME_TESTS) \
		--ignore test/depth/test_depth_pipeline.py
endif

test-install: $(VENV)/.dev
	TEST_INSTALL=1 $(BIN)/python -m pytest test/install -k "$(INSTALL_FILTER)"

test-manual: $(VENV)/.dev
	TEST_MANUAL=1 $(BIN)/python -m pytest test/manual/test_manual_runs.py

test-stalled: $(VENV)/.dev
	scripts/isolated.sh $(BIN)/python scripts/stalled.py $(BIN)/python -m pytest test/nodes

fuzz: $(VENV)/.dev
	FUZZ_SECONDS=$(FUZZ_SECONDS) FUZZ_SEED=$(FUZZ_SEED) $(BIN)/python -m pytest test/fuzz

benchmark: $(VENV)/.training
	$(BIN)/python benchmarks/everything.py

kit: $(VENV)/.runtime
	scripts/kit.sh $(VENV) out/kit-$(KIT_FOR) $(KIT_FOR)

docs: $(VENV)/.runtime
	$(BIN)/python -m reflect_depth_ros.config.reference > docs/parameters.md

$(VENV)/.runtime: $(SETUP)
	scripts/setup.sh runtime $(VENV)
	touch $@

$(VENV)/.training: $(VENV)/.runtime
	scripts/setup.sh training $(VENV)
	touch $@

$(VENV)/.dev: $(VENV)/.training
	scripts/setup.sh dev $(VENV)
	touch $@

$(OLDEST)/.runtime: $(SETUP)
	scripts/setup.sh runtime $(OLDEST) $(OLDEST_PYTHON) requirements/ros-jazzy.txt requirements/jetpack6.txt
	scripts/setup.sh tensorrt_bindings $(OLDEST) $(OLDEST_TENSORRT)
	touch $@
