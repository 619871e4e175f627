PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.installed
# PyTorch stays out of the development environment.
RUN_BIN := .venv-run/bin
RUN_VENV := .venv-run/.installed
FILE := examples/quickstart.yaml
# With MATRIX=1 a tier also runs its tests marked `matrix`.
CASES = $(if $(MATRIX),, and not matrix)

# Tests start hundreds of Pythons, each of which would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
# One engine or cluster at a time, also under `make -j`.
.NOTPARALLEL:
.PHONY: help run venv check lint test test-all test-quick test-packaging test-engine test-cluster zoo bench soak demo cluster-up cluster-down images generate

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s%s\n", $$1, $$2 }' Makefile

run: $(RUN_VENV) ## Serve a small model on this machine; takes FILE=MANIFEST and ARGS='--port 8080'
	@exec $(RUN_BIN)/textgen serve '$(FILE)' $(ARGS)

$(RUN_VENV): requirements/image.txt requirements/transformers.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make run PYTHON=python3.11")'
	@echo "Installing textgen and Transformers into .venv-run, which takes a few minutes once."
	@test -x $(RUN_BIN)/pip || $(PYTHON) -m venv .venv-run
	@$(RUN_BIN)/python scripts/install_torch.py
	$(RUN_BIN)/pip install --quiet -c requirements/image.txt -c requirements/transformers.txt --editable '.[transformers]'
	@touch $@

venv: $(VENV) ## Install the project and its development tools into .venv

$(VENV): requirements/dev.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

check: lint test-quick ## Lint, check types and imports, and run the quick tests

test: check test-packaging test-engine test-cluster ## Run every tier, without the matrix

test-all: MATRIX := 1
test-all: test ## Run every tier, with the cases marked matrix

lint: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-quick: $(VENV)
	$(BIN)/pytest -m 'not (packaging or engine or cluster)$(CASES)' -n 3

test-packaging: $(VENV) ## Test installs from a wheel and from git
	$(BIN)/pytest -m 'packaging$(CASES)' -n 2

test-engine: $(VENV) ## Test on real engines, run as child processes
	$(BIN)/pytest -m 'engine$(CASES)' -n 2

test-cluster: $(VENV) ## Test on the test cluster, starting and stopping it unless it is up
	$(BIN)/pytest -m 'cluster$(CASES)' tests/testbed
	scripts/with-cluster sh -ec "$(BIN)/pytest tests/e2e -m 'not alone$(CASES)' -n 3; $(BIN)/pytest tests/e2e -m 'alone$(CASES)'"
	$(if $(MATRIX),for network in ipv6 dual; do TEXTGEN_TESTBED_NETWORK=$$network scripts/with-cluster $(BIN)/pytest tests/e2e/test_each_ip_family_is_served.py || exit; done)

zoo: $(VENV) ## Take tiny models of current architectures through the real vLLM; takes ONLY=NAME
	$(BIN)/pytest -q tests/real/test_zoo.py -k '$(ONLY)'

bench: $(VENV) ## Measure against the peers; takes SCHEMAS=FILE, EXAMPLES='FILE...' and ARGS='hop fetch --rounds 3'
	@PYTHONPATH=scripts $(BIN)/python -m benchmarks $(if $(SCHEMAS),--schemas '$(SCHEMAS)') $(ARGS) $(if $(EXAMPLES),--examples $(EXAMPLES))

soak: $(VENV) ## Put a service through faults under load on the test cluster; takes SEED=, ENGINE=vllm and FAULTS=
	@scripts/soak $(if $(SEED),--seed '$(SEED)') $(if $(ENGINE),--engine '$(ENGINE)') $(FAULTS)

demo: $(VENV) ## Serve a model on the test cluster, ask it three questions, and leave it up
	@scripts/demo

cluster-up: $(VENV) ## Start the test cluster, or reload our image into it
	@scripts/cluster up

cluster-down: $(VENV) ## Stop the test cluster
	@scripts/cluster down

images: $(VENV) ## Build our image, on BASE=IMAGE if given
	@scripts/build-image $(if $(BASE),--base '$(BASE)')

generate: $(VENV) ## Write the CRD from the pydantic models
	$(BIN)/python -m textgen_crds.generate
