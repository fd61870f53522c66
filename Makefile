# Keep to what macOS has: GNU make 3.81, a POSIX shell and the BSD tools.
PYTHON ?= python3
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
# uv finds or downloads that Python. If uv is not on the PATH, $(PYTHON)'s pip installs it in .scratch.
UV := $(or $(shell command -v uv),.scratch/uv/bin/uv)
# Methods in other environments look for uv on the PATH.
export PATH := $(PATH):$(CURDIR)/.scratch/uv/bin
# The site links to the manual if the same command builds it.
export CTBENCH_WITH_MANUAL := $(filter manual,$(MAKECMDGOALS))
export UV_COMPILE_BYTECODE ?= 1
INSTALL := $(UV) pip install --quiet --python .venv --constraint constraints.txt
ENVIRONMENT := .venv/.python-$(PYTHON_VERSION)
READY := .venv/.ready
PUBLISHED := leaderboard/results leaderboard/README.md leaderboard/boards leaderboard/figures

SHARD ?= 1
SHARDS ?= 1
# Options that narrow a shard's work, such as ONLY="--method ridge".
ONLY ?=
BASE ?= origin/main
REVIEW_DRAWS ?= 10

.PHONY: setup demo data test test-quick test-external lint manual shard merge review constraints

demo: $(READY)
	$(BIN)/ctbench run --method deeptreat --dataset ihdp

setup: $(READY)

data: $(READY)
	$(BIN)/ctbench download

# The tests start hundreds of processes, and some environments keep Python from caching bytecode by itself.
test: lint data
	$(BIN)/python -m compileall -q benchmark methods datasets leaderboard
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-quick: .venv/.ready-to-test data
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow and not large_environment"

# The tests that build environments for R, CausalML and CATENets, which need micromamba and about 8 GB.
test-external: .venv/.ready-to-test data
	$(BIN)/pytest -m large_environment

lint: .venv/.ready-to-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache

# The manual goes beside the leaderboard, in the site that `merge` writes.
manual: .venv/.ready-to-document
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir .scratch/doctrees --fresh-env docs .scratch/site/manual

# One share of the draws that are due. Its store holds each draw once it is finished, even if the shard is stopped.
# Failed fits (status 1) are results too.
shard: data
	mkdir -p .scratch/shards
	$(BIN)/ctbench run --suite published --due --shard $(SHARD)/$(SHARDS) $(ONLY) \
		--store .scratch/shards/$(SHARD).db || [ $$? = 1 ]

# Publishes whichever shards can be read, and moves them away so that the next merge does not take them as fresh.
merge: $(READY)
	rm -rf .scratch/merged .scratch/site
	mkdir -p .scratch/merged .scratch/shards
	for store in $(notdir $(wildcard .scratch/shards/*.db)); do \
		$(BIN)/ctbench export .scratch/merged/$$store.jsonl --store .scratch/shards/$$store \
			|| echo "Left out $$store: its draws stay due."; \
	done
	$(BIN)/ctbench import .scratch/merged --store .scratch/merged/all.db
	$(BIN)/ctbench publish leaderboard --store .scratch/merged/all.db
	mv .scratch/shards .scratch/merged/
	$(BIN)/python -m ctbench.leaderboard.headline README.md
	$(BIN)/ctbench leaderboard --published --format html --output .scratch/site

# Checks the plugins changed since BASE, and writes a short comparison to .scratch/review/report.md.
changed = $(shell git diff --name-only --diff-filter=d $(BASE)...HEAD -- ':(glob)$(1)/[!_]*.py')
METHODS = $(call changed,methods)
DATASETS = $(call changed,datasets)
REVIEW_RUN = $(BIN)/ctbench run --store .scratch/review/review.db
review: data
	@git merge-base $(BASE) HEAD > /dev/null || { echo "BASE=$(BASE) has no common ancestor with HEAD."; false; }
	@git diff --quiet $(BASE)...HEAD -- $(PUBLISHED) || \
		{ echo "Records are published after the merge. Remove them from this change."; false; }
	rm -rf .scratch/review && mkdir -p .scratch/review
	$(if $(METHODS)$(DATASETS),$(BIN)/ctbench check $(METHODS) $(DATASETS))
	$(if $(METHODS),$(REVIEW_RUN) $(addprefix --method=,$(METHODS)) --dataset ihdp --compare \
		--draws $(REVIEW_DRAWS) --output .scratch/review/methods)
	$(if $(DATASETS),$(REVIEW_RUN) $(addprefix --dataset=,$(DATASETS)) -m constant -m ridge -m knn \
		--draws 3 --output .scratch/review/datasets)
	find .scratch/review -mindepth 2 -name report.md -exec cat {} + > .scratch/review/report.md

# Pins the latest release of every library that fits, for all platforms.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-annotate --python-version $(PYTHON_VERSION) \
		--custom-compile-command "make constraints" --output-file constraints.txt pyproject.toml

# Outside the clone, since pyenv would refuse to run without the version in .python-version.
.scratch/uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.scratch/uv"
	.scratch/uv/bin/python -m pip install --quiet uv

# An environment of another Python version is replaced.
$(ENVIRONMENT): | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv
	touch $@

$(READY): pyproject.toml constraints.txt $(ENVIRONMENT) | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/.ready-to-document: $(READY) | $(UV)
	$(INSTALL) --editable ".[manual]"
	touch $@

.venv/.ready-to-test: $(READY) | $(UV)
	$(INSTALL) --editable ".[dev,manual,ray]"
	touch $@
