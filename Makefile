PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test bench lint generate tools

demo: $(VENV)/runs
	$(BIN)/ophooks demo

# Each of the two workers starts a control plane of its own, for one apply strategy.
test: $(VENV)/develops
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# OPERATOR=/path/to/binary adds the official operator's column.
bench: $(VENV)/develops
	$(BIN)/python -m bench $(if $(OPERATOR),--operator $(OPERATOR)) $(ARGS)

lint: $(VENV)/develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

generate: $(VENV)/runs
	$(BIN)/python -c "from ophooks.core import crds; print(crds.as_yaml(), end='')" > metacontroller/crd.yaml

# The control plane for the cluster tests.
tools: .tools/bin/kube-apiserver

.tools/bin/kube-apiserver:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --override-channels --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd kustomize

$(VENV)/runs: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

$(VENV)/develops: $(VENV)/runs requirements-dev.txt
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
