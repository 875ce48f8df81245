PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := runs/demo

.PHONY: demo test test-hosts release

demo: $(VENV)/installed
	rm -rf $(DEMO)
	$(BIN)/python scripts/demo.py $(DEMO)

test: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

test-hosts: .venv-label/installed .venv-deploy/installed
	.venv-label/bin/pytest -q tests/hosts/test_label.py
	.venv-deploy/bin/pytest -q tests/hosts/test_deploy.py

release: $(VENV)/installed
	$(BIN)/python -m scripts.hosts.release dist

# Holoscan links to the CUDA runtime even on a CPU, and does not look where pip puts it.
FINISH_deploy = cd $(@D)/lib/python*/site-packages/holoscan/lib && ln -s ../../nvidia/cuda_runtime/lib/libcudart.so.12

# An environment each, since Label needs pydicom 2 and Deploy pydicom 3.
.venv-label/installed .venv-deploy/installed: .venv-%/installed: scripts/hosts/requirements-%.txt requirements.txt pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet -c requirements.txt -e . pytest hypothesis
	$(@D)/bin/pip install --quiet --no-deps -r $<
	$(FINISH_$*)
	touch $@

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@
