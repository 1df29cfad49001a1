VENV ?= .venv
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
# uv finds or fetches the interpreter. Where it is not on PATH, pip installs it into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --no-deps
READY := $(VENV)/.installed
# The Pi's Hailo package is built for the system Python, so `install-pi` leaves this marker and its .venv is kept.
PI_MARKER := $(VENV)/.no-engine
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
IS_VENV_CURRENT := $(and $(VENV_VERSION),$(or $(wildcard $(PI_MARKER)),$(filter $(PYTHON_VERSION),$(VENV_VERSION))))
SYSTEM_PYTHON ?= /usr/bin/python3
LOCK := pyproject.toml --universal --python-version 3.13 --no-annotate --custom-compile-command 'make lock'

.DEFAULT_GOAL := help
.PHONY: help install install-pi create-venv run lab test test-quick lint lock

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## /{printf "  make %-11s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

run: $(READY) ## Open the chat page
	$(BIN)/hailo-lab

lab: $(VENV)/.installed-course ## Open the notebooks in JupyterLab, with the mcp and voice extras
	$(BIN)/hailo-lab lab

test: $(VENV)/.installed-dev ## Run the unit, real-model, browser and notebook tests
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest --nbval-lax --nbval-current-env $(ARGS)

test-quick: $(VENV)/.installed-dev ## Run the tests that need no language model, browser or notebook kernel
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest tests -m "not model and not browser and not slow" $(ARGS)

install: $(READY) ## Create .venv with the locked versions

install-pi: | $(UV) ## Create .venv on a Pi with a Hailo: system Python, pin drivers, and no compiling of llama.cpp
	$(UV) venv --quiet --clear --seed --system-site-packages --python $(SYSTEM_PYTHON) $(VENV)
	touch $(PI_MARKER)
	$(MAKE) install

.uv/bin/uv:
	@python3 -m venv .uv && .uv/bin/python -m pip install --quiet --disable-pip-version-check uv || \
	  { echo "Cannot install uv with python3: install it from https://docs.astral.sh/uv/ and run make again." >&2; exit 1; }

create-venv: | $(UV)
	@$(UV) python find --quiet --system $(PYTHON_VERSION) >/dev/null 2>&1 || $(UV) python install --no-bin $(PYTHON_VERSION) 2>/dev/null || \
	  { echo "Python $(PYTHON_VERSION) was not found and cannot be downloaded: install it from https://www.python.org/downloads/ and run make again." >&2; exit 1; }
	$(UV) venv --quiet --clear --seed --python $(PYTHON_VERSION) $(VENV)

$(READY): requirements/base.txt requirements/pi.txt pyproject.toml $(if $(IS_VENV_CURRENT),,create-venv) | $(UV)
	@if test -e $(PI_MARKER); then \
	  grep -v '^llama-cpp-python' requirements/pi.txt > $(VENV)/requirements.txt; \
	else \
	  echo "Installing. The first time, this compiles llama.cpp, which takes about 5 minutes and needs a C++ compiler."; \
	  cp requirements/base.txt $(VENV)/requirements.txt; \
	fi
	$(INSTALL) -r $(VENV)/requirements.txt -e .
	touch $@

# dev.txt locks the extras' versions. llama.cpp is excluded, since `install-pi` must not compile it.
$(VENV)/.installed-course: $(READY) requirements/dev.txt
	echo llama-cpp-python > $(VENV)/excludes.txt
	$(UV) pip install --quiet --python $(BIN)/python -r pyproject.toml --extra mcp --extra voice \
	  --constraints requirements/dev.txt --excludes $(VENV)/excludes.txt
	touch $@

$(VENV)/.installed-dev: $(READY) requirements/dev.txt
	$(INSTALL) -r requirements/dev.txt
	touch $@

lint: $(VENV)/.installed-dev ## Run ruff, mypy and the layer check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy and import-linter need the package in its installed shape, with apps/ and tools/ inside it.
	@tree=$$(mktemp -d) && trap 'rm -r $$tree' EXIT && cp -Rp hailo_lab pyproject.toml $$tree && \
	  cp -Rp apps tools $$tree/hailo_lab && cp -Rp benchmarks training $$tree && cd $$tree && \
	  $(abspath $(BIN))/mypy --cache-dir $(CURDIR)/.mypy_cache hailo_lab benchmarks training && $(abspath $(BIN))/lint-imports --no-cache

lock: | $(UV) ## Lock the latest version of each dependency
	$(UV) pip compile -q $(LOCK) --upgrade --all-extras -o requirements/dev.txt
	$(UV) pip compile -q $(LOCK) -c requirements/dev.txt -o requirements/base.txt
	$(UV) pip compile -q $(LOCK) -c requirements/dev.txt --extra pi -o requirements/pi.txt
