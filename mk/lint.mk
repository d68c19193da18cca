# Formatting and static checks, over the files that git tracks or would track.

tracked = $(wildcard $(shell git ls-files --cached --others --exclude-standard -- $(1)))
C_FILES = $(call tracked,'*.c' '*.h')
PYTHON_FILES = $(call tracked,'*.py')
SHELL_FILES = $(shell grep -lE '^\#!.*(/| )(ba)?sh$$' $(call tracked,':!*.md' ':!*.py' ':!tests/injections'))

.PHONY: lint lint-format lint-scripts format tidy
lint: lint-format lint-scripts lint-node tidy ## clang-format, clang-tidy, flake8, mypy, shellcheck, tsc, eslint and go vet

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-scripts:
	@$(PYTHON) -m flake8 $(PYTHON_FILES)
	@$(PYTHON) -m mypy $(filter-out tests/%,$(PYTHON_FILES))
	@shellcheck $(SHELL_FILES)

# How many steps the static analyser may explore from each function. Nearly all of clang-tidy's time
# is spent there, and clang's own 225000 takes five times as long.
TIDY_STEPS ?= 25000

tidy: $(GENERATED)
	@printf '%s\n' $(or $(FILES),$(filter %.c,$(C_FILES))) | xargs -P$$(nproc) -I{} \
		clang-tidy --quiet {} -- $(INCLUDES) -Icapsule/client -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)

format: ## reformat the C sources
	@clang-format -i $(or $(FILES),$(C_FILES))
