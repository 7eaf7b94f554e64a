PYTHON ?= python3
BIN := .venv/bin
CARGO := --manifest-path collector/Cargo.toml --release
RUST_SOURCES := collector/Cargo.toml $(shell find collector/src -name '*.rs')
# The figures, findings and causes from their cases, the readers, and the parts that need no data folder.
QUICK := tests/unit --ignore tests/unit/test_simulation.py --ignore tests/unit/test_compare_intervals.py \
	$(patsubst %,tests/pipeline/test_%.py,figures model_cases causes rules capacity_plans counter_files binary_log)

.PHONY: demo test test-quick test-scale test-windows tools lint build bench generate lock

demo: build
	$(BIN)/vdiscope demo --data vdiscope-demo

test: lint
	cargo test $(CARGO)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# What to run between commits. It takes under two minutes.
test-quick: build
	$(BIN)/ruff check
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(QUICK)

# Needs micromamba, and Java 17 or later.
test-scale: build tools
	test -d .venv/spark || $(PYTHON) -m venv .venv/spark
	.venv/spark/bin/pip install --quiet pyspark==4.2.0 py4j==0.10.9.9
	CI=true VDISCOPE_LONG_TESTS=1 VDISCOPE_SPARK_TESTS=1 $(BIN)/pytest tests/scale

# Needs Debian, Go and micromamba. The first run installs Wine and MinGW, as root.
test-windows: .venv/.packages
	$(MAKE) --file tests/windows/wine/Makefile

# The programs that some tests drive.
tools: build
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/tools" --channel conda-forge actionlint powershell docker-compose seaweedfs

lint: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	cargo fmt --manifest-path collector/Cargo.toml --check
	cargo clippy $(CARGO) --all-targets --all-features -- -D warnings
	cargo fmt --manifest-path collector/fuzz/Cargo.toml --check
	CARGO_TARGET_DIR=collector/target cargo clippy --manifest-path collector/fuzz/Cargo.toml --release -- -D warnings
	for module in $$(find tests -name go.mod); do go vet -C $$(dirname $$module) ./... || exit 1; done

build: .venv/.built

bench: build
	$(BIN)/python tests/bench/run.py

generate: build
	$(BIN)/python -m vdiscope.dashboards
	$(BIN)/python tests/support/reference.py

# Pins what is installed, by name and version alone.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet --editable '.[dev]'
	build/lock/bin/pip freeze --all --exclude-editable --exclude pip > requirements.lock

.venv/.packages: requirements.lock
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	touch $@

# An extension that was built under another name would be imported in place of the new one.
.venv/.built: .venv/.packages pyproject.toml $(RUST_SOURCES)
	@echo "Building the collector. The first build takes a few minutes."
	rm -f pipeline/vdiscope/_collector*.so
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --editable . 2> .venv/build.log || { cat .venv/build.log; exit 1; }
	touch $@
