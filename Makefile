PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)
VERSION := $(shell sed -n 's/^VERSION = "\(.*\)"/\1/p' hooks/ophooks/version.py)
PLATFORMS ?= linux/amd64,linux/arm64

.PHONY: demo test e2e soak bench lint generate tools version hashes image chart

demo: $(VENV)/runs
	$(BIN)/ophooks demo

# Four workers suit two cores, because cluster tests mostly wait. tests/conftest.py sets the order.
test: $(VENV)/develops
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

# Takes the cluster in E2E_KUBECONFIG, and deletes any ophooks that an earlier run installed there.
e2e: $(VENV)/develops
	$(BIN)/pytest tests/e2e --timeout 1500 $(ARGS)

# ARGS="--seed 7 --seconds 600" repeats or lengthens a run.
soak: $(VENV)/develops
	$(BIN)/python -m tests.soak $(ARGS)

# OPERATOR=/path/to/binary adds the official operator's column. bench/README.md has the other peers.
bench: $(VENV)/develops
	$(BIN)/python -m bench $(if $(OPERATOR),--operator $(OPERATOR)) $(ARGS)

lint: $(VENV)/develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

generate: $(VENV)/runs
	$(BIN)/python metacontroller/generate.py
	$(BIN)/python charts/generate.py
	$(BIN)/python docs/generate.py

version:
	@echo $(VERSION)

# The pins of requirements.txt and the build backend, with the hashes of all their files.
# A pod reads no kubeconfig, so `kubernetes` and all that only it needs are left out.
hashes: $(VENV)/develops
	mkdir -p build && echo kubernetes >build/excludes.txt
	echo setuptools | $(BIN)/uv pip compile - pyproject.toml --quiet --generate-hashes \
		--constraints requirements.txt --excludes build/excludes.txt \
		--python-version 3.13 --no-annotate --custom-compile-command "make hashes" --output-file requirements-image.txt

# Builds the image with its SBOM and pushes it. Without a tag, IMAGE gets the version.
image:
	$(if $(IMAGE),,$(error Name the image, as in: make image IMAGE=registry.example.com/ophooks))
	docker buildx build --platform $(PLATFORMS) --sbom=true --push \
		--tag $(IMAGE)$(if $(findstring :,$(notdir $(IMAGE))),,:$(VERSION)) .

# Packages the chart into dist/, with Metacontroller's chart in place of the placeholder.
chart:
	rm -rf build/chart && mkdir -p build && cp -R charts/ophooks build/chart && rm -r build/chart/charts
	helm dependency update build/chart
	helm package build/chart --destination dist

# The control plane, and the real clients that the tests drive.
tools: .tools/installed

.tools/installed: tools.txt
	rm -rf .tools
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --override-channels --channel conda-forge --file tools.txt
	GOBIN=$(CURDIR)/.tools/bin go install github.com/yannh/kubeconform/cmd/kubeconform@v0.7.0
	touch $@

$(VENV)/runs: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

$(VENV)/develops: $(VENV)/runs requirements-dev.txt
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
