PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
EXTRAS := postgres,mysql,duckdb,trino
ROCWATCH_TRINO ?= $(CURDIR)/.tools/trino
ROCWATCH_MYSQL ?= $(CURDIR)/.tools/mysql
export ROCWATCH_TRINO ROCWATCH_MYSQL
# The source tests that need nothing but tables of rows. These databases have no ENUM.
PORTABLE_TESTS := -k 'not enums' tests/long/test_warehouses.py \
	$(addprefix tests/source/test_,aggregation.py segments.py time_column.py values.py versions.py \
		feature_rows.py bins.py threshold_column.py label_histograms.py)

.PHONY: demo dashboards grafana-data setup bytecode test lint lock bench bench-alerts \
	bench-releases bench-drift bench-labels bench-causes bench-estimates \
	faults trino pgbouncer warehouses

demo: .venv/.has-rocwatch
	$(BIN)/rocwatch demo

setup: .venv/.has-dev

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the source.
bytecode: setup
	$(BIN)/python -m compileall -q monitor rocwatch

test: bytecode
	$(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder --ignore tests/long --ignore tests/benchmarks $(PYTEST_FLAGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

dashboards: setup
	$(BIN)/python -m deploy.grafana.source.build

# Grafana's own transformations, for the dashboards' tests. Needs Node 26 or newer.
grafana-data:
	cd tests/dashboards/node && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel error

# Keeps the pinned versions that still fit. `make lock LOCK_FLAGS=--upgrade` takes the newest.
lock: | .venv/.has-python
	$(INSTALL) --group lock
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --group bench --group lock \
		--group warehouses --universal --python-version 3.14 --no-annotate --quiet \
		--custom-compile-command "make lock" --output-file constraints.txt $(LOCK_FLAGS)

bench: .venv/.has-bench
	$(BIN)/python -m tests.benchmarks.speed

bench-alerts: setup
	$(BIN)/python -m tests.benchmarks.alert_quality

bench-releases: setup
	$(BIN)/python -m tests.benchmarks.releases

bench-drift: .venv/.has-bench
	$(BIN)/python -m tests.benchmarks.drift_quality

bench-labels: setup
	$(BIN)/python -m tests.benchmarks.late_labels

bench-causes: .venv/.has-bench
	$(BIN)/python -m tests.benchmarks.root_cause

# NANNYML_PYTHON is the interpreter of another environment, with nannyml and statsmodels.
bench-estimates: setup
	$(BIN)/python -m tests.benchmarks.estimated_auc $(NANNYML_PYTHON)

faults: bytecode
	$(BIN)/pytest tests/long/test_faults.py

trino: setup | $(ROCWATCH_TRINO)
	$(BIN)/pytest tests/long/test_trino.py

$(CURDIR)/.tools/trino:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge trino-server=434

pgbouncer: setup
	ROCWATCH_STORE=pgbouncer $(BIN)/pytest tests/store

# Spark needs Java 17 or newer. The deselected tests expect a timestamp without a zone, which
# ClickHouse lacks; a streamed result, which chdb buffers whole; and a column name in lower case,
# which Snowflake folds.
warehouses: .venv/.has-warehouses | $(ROCWATCH_MYSQL)
	ROCWATCH_WAREHOUSE=mysql $(BIN)/pytest tests/source
	ROCWATCH_WAREHOUSE=clickhouse $(BIN)/pytest tests/source tests/long/test_warehouses.py \
		--deselect tests/source/test_time_column.py::test_the_naive_zone_moves \
		--deselect tests/source/test_connections.py::test_a_partly_read_result
	ROCWATCH_WAREHOUSE=databricks $(BIN)/pytest $(PORTABLE_TESTS)
	ROCWATCH_WAREHOUSE=snowflake $(BIN)/pytest $(PORTABLE_TESTS) \
		--deselect tests/source/test_time_column.py::test_text_in_another_format
	ROCWATCH_WAREHOUSE=bigquery $(BIN)/pytest $(PORTABLE_TESTS)

$(CURDIR)/.tools/mysql:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge mysql-server=8.4

.venv/.has-python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("rocwatch needs Python 3.14 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv
	touch $@

.venv/.has-rocwatch: pyproject.toml constraints.txt | .venv/.has-python
	$(INSTALL) --editable .
	touch $@

.venv/.has-dev: pyproject.toml constraints.txt | .venv/.has-python
	$(INSTALL) --editable '.[$(EXTRAS)]' --group dev
	touch .venv/.has-rocwatch $@

.venv/.has-warehouses: .venv/.has-dev
	$(INSTALL) --editable '.[clickhouse,snowflake,bigquery,databricks]' --group warehouses
	touch $@

.venv/.has-bench: .venv/.has-dev
	$(INSTALL) --group bench
	touch $@
