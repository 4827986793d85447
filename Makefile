PYTHON ?= python3
PIP_INSTALL = .venv/bin/pip install --quiet --disable-pip-version-check --no-compile

PYTEST = pytest -q -n auto --maxprocesses 4 --dist loadfile

UV_INSTALL = .venv/bin/uv pip install --quiet
NPX = npx --yes --loglevel error
PRETTIER = $(NPX) prettier@3.10.3 --print-width 120
SCRIPTS = src/demur/_inbox/static/*.js

QUICK_TESTS = tests/core tests/data/test_times.py tests/files tests/gate/test_options.py \
	tests/reference/test_tokens.py tests/review/test_review.py tests/store/test_old_states.py \
	tests/stream/test_monitor.py tests/inbox/test_cards.py tests/test_layers.py tests/test_short_pass.py
WHEEL_TESTS = tests/test_short_pass.py tests/inbox/test_cards.py tests/store/test_old_states.py

.PHONY: demo quick test test-all test-plain test-wheel test-lowest test-newest wheel
.PHONY: lint lint-python lint-js format

# The demo has a venv of its own, so that it does not wait for torch.
demo: .venv-demo/ready
	.venv-demo/bin/demur demo

quick: lint-python
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv/bin/$(PYTEST) $(QUICK_TESTS)

test: test-all test-plain

test-all: .venv/ready
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv/bin/$(PYTEST)

# A plain install has no torch, and gets the newest pandas, which an extra may hold back.
test-plain: .venv-demo/ready
	.venv-demo/bin/pip install --quiet --disable-pip-version-check pytest pytest-xdist polars xlsxwriter
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv-demo/bin/$(PYTEST) \
		-p no:cacheprovider tests/core tests/data tests/files tests/review/test_review.py \
		tests/review/test_command.py

# What a user would install, at both ends of what pyproject.toml allows. Neither has torch.
test-wheel: test-lowest test-newest

test-newest: WHEEL_TESTS += tests/store/test_model_files.py
test-lowest test-newest: test-%: .venv-%/ready wheel
	$(UV_INSTALL) --python .venv-$*/bin/python --reinstall-package demur dist/*.whl pytest
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= PYTHONPATH= .venv-$*/bin/pytest -q \
		-p no:cacheprovider -k "not loaded_model" $(WHEEL_TESTS)

wheel: .venv/ready
	.venv/bin/uv build --quiet --wheel --clear --python .venv

lint: lint-python lint-js

lint-python: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict src

lint-js:
	$(PRETTIER) --check $(SCRIPTS)
	$(NPX) --package typescript@7.1.2 tsc --allowJs --noEmit --strict false --target es2023 $(SCRIPTS)

format: .venv/ready
	.venv/bin/ruff format .
	$(PRETTIER) --write $(SCRIPTS)

.venv-lowest/ready: pyproject.toml | .venv/ready
	.venv/bin/uv venv --quiet --clear --python .venv .venv-lowest
	$(UV_INSTALL) --python .venv-lowest --resolution lowest-direct --requirements pyproject.toml
	touch $@

# The newest Python comes from conda-forge where micromamba is installed, and else from uv.
.venv-newest/ready: pyproject.toml | .venv/ready
	rm -rf .venv-newest
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-newest" --channel conda-forge python; \
	else \
		.venv/bin/uv venv --quiet --managed-python --python 3 .venv-newest; \
	fi
	.venv-newest/bin/python --version
	touch $@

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
