# PYTHON names the interpreter that creates VENV. By default it is the first working Python 3.14.
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Two workers, which take whole files so that each module's fixtures are built once.
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadfile

# TensorFlow has no build for a later version, or for a free-threaded one, whose ABI flag is "t".
PYTHON_VERSION := 3.14
VERSION_CHECK := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] + sys.abiflags != "$(PYTHON_VERSION)")'

# Each candidate is run, because a pyenv shim exists even if its version is not selected, and
# Debian's Python lacks ensurepip until python3-venv is installed.
IS_USABLE = { $(1) $(VERSION_CHECK) && $(1) -c 'import ensurepip'; } >/dev/null 2>&1
FIND_PYTHON = $(shell IFS=:; \
	for name in python$(PYTHON_VERSION) python3 python; do \
		for directory in $$PATH "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/$(PYTHON_VERSION)*/bin \
				"$$HOME"/.local/share/uv/python/cpython-$(PYTHON_VERSION)*/bin; do \
			[ "$$directory" -ef "$(BIN)" ] && continue; \
			$(call IS_USABLE,"$$directory/$$name") && echo "'$$directory/$$name'" && exit; \
		done; \
	done)
CHECK_PYTHON = $(if $(shell $(call IS_USABLE,$(PYTHON)) && echo yes),$(PYTHON))
INSTALL_HINT := install it with `uv python install $(PYTHON_VERSION)`, `pyenv install $(PYTHON_VERSION)` or from python.org
SELECTED_PYTHON = $(if $(PYTHON),\
	$(or $(CHECK_PYTHON),$(error PYTHON=$(PYTHON) is not a working Python $(PYTHON_VERSION), which TensorFlow needs: omit PYTHON, or $(INSTALL_HINT))),\
	$(or $(FIND_PYTHON),$(error found no Python $(PYTHON_VERSION) with venv support, which TensorFlow needs: $(INSTALL_HINT))))

# Running pip also detects an environment that was moved, whose scripts have a stale interpreter path.
VENV_IS_VALID := $(shell { $(BIN)/python $(VERSION_CHECK) && $(BIN)/pip --version; } >/dev/null 2>&1 && echo yes)

.PHONY: run install test test-slow lint benchmark create-venv

run: $(INSTALLED)
	$(BIN)/cfdetect evaluate

install: $(INSTALLED)

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# An invalid environment is renamed and not deleted, because it may hold the user's own packages.
create-venv:
	@if [ -f $(VENV)/pyvenv.cfg ]; then \
		backup=$$(mktemp -d $(VENV:/=).old.XXXX) && mv $(VENV) "$$backup" && \
		echo "$(VENV) is not a working Python $(PYTHON_VERSION) environment: moved it into $$backup"; \
	fi
	$(strip $(SELECTED_PYTHON)) -m venv $(VENV)

$(INSTALLED): setup.cfg $(if $(VENV_IS_VALID),,create-venv)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
