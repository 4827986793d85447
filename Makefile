PYTHON ?= python3
PIP_INSTALL = .venv/bin/pip install --quiet --disable-pip-version-check --no-compile

PYTEST = pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all test-plain lint

# The demo has a venv of its own, so that it does not wait for torch.
demo: .venv-demo/ready
	.venv-demo/bin/demur demo

test: test-all test-plain

test-all: .venv/ready
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv/bin/$(PYTEST)

# A plain install has no torch, and gets the newest pandas, which an extra may hold back.
test-plain: .venv-demo/ready
	.venv-demo/bin/pip install --quiet --disable-pip-version-check pytest pytest-xdist polars xlsxwriter
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv-demo/bin/$(PYTEST) \
		-p no:cacheprovider tests/core tests/data tests/files tests/review

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict src

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check --editable .
	touch $@

# pip picks torch, as it may be set up to take a small build. uv installs the rest a minute sooner,
# unless it takes pip's settings to reach an index. Compiling all of torch would take minutes.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) uv $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
	.venv/bin/uv pip install --quiet --python .venv --editable ".[dev]" || $(PIP_INSTALL) --editable ".[dev]"
	touch $@
