# Each target installs what it needs, into .venv and .qgis. Only make and Python 3.11+ are assumed.
PYTHON ?= python3
# Pinned for development only. TORCH= takes the newest that the project allows.
TORCH ?= torch==2.13.0

PY := .venv/bin/python
PIP := $(PY) -m pip install --quiet
REQUIREMENTS := $(addprefix resources/requirements/,predict.txt cpu.txt train.txt cluster.txt)
IN_QGIS = QT_QPA_PLATFORM=offscreen TERRASIGMA_PYTHON="$(CURDIR)/$(PY)" QGIS_PLUGINPATH="$(CURDIR)/.venv/plugins"
ON_SCREEN = QT_QPA_PLATFORM=xcb xvfb-run -a -s "-screen 0 1400x900x24"
QGIS_PYTHON = bash -c 'PYTHONPATH="$$PYTHONPATH:$(CURDIR)/.venv/qgis-tests" python3 "$$@"' python3
QGIS_TESTS = $(QGIS_PYTHON) -m pytest test/algorithms
WINDOW_TESTS = $(QGIS_PYTHON) tools/window.py test/window

.PHONY: demo test lint test-engine test-qgis test-window test-qgis-3.40 test-windows test-oldest-gdal env zip bench docs screenshots

demo: env .qgis/newest/run
	$(IN_QGIS) .qgis/newest/run python3 tools/demo.py build/demo

test: lint test-engine test-qgis test-window

lint: .venv/development .qgis/newest/run
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	PYTHONPATH=.venv/plugins .venv/bin/lint-imports --no-cache
	MYPYPATH="$$(.qgis/newest/run python3 tools/qgis_types.py .venv/qgis-types)" .venv/bin/mypy

test-engine: .venv/development
	$(PY) -m pytest -n 2 --ignore test/algorithms --ignore test/window

test-qgis: .venv/development .qgis/newest/run
	$(IN_QGIS) .qgis/newest/run $(QGIS_TESTS)

test-window: .venv/development .qgis/newest/run
	$(IN_QGIS) .qgis/newest/run $(WINDOW_TESTS)

# Needs Xvfb, since this QGIS crashes when its window is drawn off screen.
test-qgis-3.40: .venv/development .qgis/3.40/run
	$(IN_QGIS) .qgis/3.40/run $(QGIS_TESTS)
	$(IN_QGIS) $(ON_SCREEN) .qgis/3.40/run $(WINDOW_TESTS)

# Needs Debian or Ubuntu, and installs Wine there. ONLY takes arguments for pytest.
test-windows: .venv/engine
	$(PY) tools/windows.py .qgis/wine $(ONLY)

# The official QGIS 3.40 for macOS comes with these versions.
test-oldest-gdal: .venv/engine
	test -d .qgis/gdal/bin || $(PY) algorithms/get_python.py .qgis/gdal conda-forge linux-64 "python 3.9.*" "gdal 3.3.*" pytest
	PYTHONPATH=.venv/plugins .qgis/gdal/bin/python -m compileall -q algorithms jobs plugin.py
	PROJ_LIB=.qgis/gdal/share/proj PYTHONPATH=.venv/plugins .qgis/gdal/bin/python -m pytest --noconftest test/algorithms/test_gdal.py

env: .venv/engine

zip:
	$(PYTHON) tools/make_zip.py dist

# ONLY="speed accuracy" runs some of the benchmarks.
bench: .venv/development .qgis/newest/run
	$(IN_QGIS) $(PY) bench/run.py $(ONLY)

# Rewrites what is generated: the algorithm reference, the texts to translate and the workflows.
docs: env .qgis/newest/run
	$(PY) tools/reference.py docs/algorithms.md
	$(PY) tools/translations.py resources/i18n/terrasigma_en.ts
	$(IN_QGIS) QT_HASH_SEED=0 .qgis/newest/run python3 tools/workflows.py resources/workflows

# Needs Xvfb and Chromium.
screenshots: .venv/development .qgis/newest/run
	$(IN_QGIS) PICTURES=docs/images $(ON_SCREEN) .qgis/newest/run $(WINDOW_TESTS)

.venv/engine: pyproject.toml $(REQUIREMENTS)
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=…")'
	$(PYTHON) -m venv .venv
	$(PIP) $(TORCH) $(addprefix -r ,$(REQUIREMENTS)) py-rattler
	$(PIP) --no-deps --editable .
	mkdir -p .venv/plugins && ln -sfn ../.. .venv/plugins/terrasigma
	touch $@

.venv/development: .venv/engine tools/requirements.txt
	$(PIP) -r tools/requirements.txt
	$(PIP) --no-deps -r tools/oracles.txt
	$(PIP) --no-warn-conflicts --upgrade --target .venv/qgis-tests pytest
	touch $@

.qgis/newest/run: | .venv/engine
	$(PY) tools/get_qgis.py .qgis/newest

.qgis/3.40/run: | .venv/engine
	$(PY) tools/get_qgis.py .qgis/3.40 3.40
