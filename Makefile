PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS ?= -m "not slow"

.PHONY: demo test test-slow test-oldest accelerator lock

demo: $(VENV)/installed
	$(BIN)/python train.py --config=configs/quickstart.py

# TESTS goes to pytest. If it is empty, the slow tests run too.
test: $(VENV)/installed-dev $(VENV)/resnet18/model.safetensors
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal $(TESTS)

# The long tests from end to end, which would take `make test` past a quarter of an hour.
test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# The tests of routing and of NNX, and one of training, on the lowest version of each dependency that we declare.
test-oldest: $(VENV)/installed-oldest
	$(BIN)/pytest tests/ops/test_routing.py tests/ops/test_losses.py tests/ops/test_strictness.py tests/models/test_nnx.py \
		"tests/training/test_recipes.py::test_the_fast_recipe_learns_and_resumes_exactly[deep]"

# It installs nothing, so that it works offline and with whichever build of JAX is there.
accelerator:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.accelerator

# Tests reach no network, so the one that needs these weights finds them here, or is skipped.
$(VENV)/resnet18/model.safetensors: | $(VENV)/installed-dev
	-$(BIN)/hf download --quiet timm/resnet18.a1_in1k model.safetensors --revision 491b427b45c94c7fb0e78b5474cc919aff584bbf --local-dir $(@D)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Pins every package that make installs. `make lock UPGRADE=--upgrade` moves to the newest ones.
LOCK = $(BIN)/uv pip compile pyproject.toml --quiet --no-annotate --python-version 3.11 --custom-compile-command "make lock" $(UPGRADE)
lock: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(LOCK) --universal --extra dev -o constraints.txt
	sed -nE 's/^    "([A-Za-z_0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(VENV)/minimum-versions.txt
	printf 'beartype\npytest\n' | $(LOCK) - -c $(VENV)/minimum-versions.txt -o .ci/constraints-oldest.txt

# Python compiles the modules that are used, when they are. pip would compile them all.
$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $(VENV)/installed $@

$(VENV)/installed-oldest: pyproject.toml .ci/constraints-oldest.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -c .ci/constraints-oldest.txt -e . beartype pytest
	touch $@

unexport PYTHONDONTWRITEBYTECODE
