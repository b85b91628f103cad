# Each target sets up its own environment, given Python 3.14 and Rust 1.100.

PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
INSTALL := maturin develop --release --locked
# maturin and PyO3 read the interpreter's location from these variables.
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON = $(VIRTUAL_ENV)/bin/python

.PHONY: demo test lint package bench-env

demo: .venv/.for-demo
	$(BIN)/python -m orthofuse.demo build/demo.png

test: .venv/.for-development
	cargo test --workspace --locked
	$(BIN)/python -m pytest

lint: .venv/.for-development
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest orthofuse._core

package: .venv/.created
	.ci/package

bench-env: .venv-bench/.for-benchmarks

.venv/.created .venv-bench/.created: .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet 'maturin>=1.17,<2'
	touch $@

.venv/.for-demo: .venv/.created $(SOURCES)
	$(BIN)/$(INSTALL) --extras plot
	touch $@

.venv/.for-development: .venv/.created $(SOURCES)
	$(BIN)/python -m pip install --quiet --group test --group lint
# Its full dependencies include numba, which requires an older NumPy.
	$(BIN)/python -m pip install --quiet --no-deps movement
	$(BIN)/$(INSTALL) --extras dask,hdf5,plot,sleap,vision,xarray
	touch $@

# The bench group's OpenCV, which has CSRT, replaces the vision extra's: both install as cv2.
.venv-bench/.for-benchmarks: VIRTUAL_ENV := $(CURDIR)/.venv-bench
.venv-bench/.for-benchmarks: .venv-bench/.created $(SOURCES)
	.venv-bench/bin/python -m pip install --quiet --group bench
	.venv-bench/bin/$(INSTALL) --extras dask,plot,xarray
	touch $@
