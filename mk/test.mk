# Tests: a cmocka program for each tests/unit/test_*.c, then tests/e2e under pytest.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
UNIT_HELPERS := $(call object,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

$(UNIT_TESTS): $(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_HELPERS) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $(filter %.o,$^) $(ARCHIVE) $(LIBRARIES) -lcmocka

.PHONY: test test-programs unit e2e
test: ## install missing packages, build, and run every test
	@tools/packaging/install-deps build test
	@$(MAKE) -j$$(nproc) test-programs
	@$(MAKE) unit e2e

test-programs: all $(UNIT_TESTS)

unit: $(UNIT_TESTS) ## run the unit tests
	@set -e; for program in $(UNIT_TESTS); do $$program; done

e2e: test-programs ## run the end-to-end tests; TESTS='-k NAME' picks some
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) $(TESTS)

.PHONY: test-everyday-slow
test-everyday-slow: all ## build Portero, and a virtualenv with pip, in a capsule
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/capsule/test_ordinary.py

.PHONY: test-manuals-slow
test-manuals-slow: test-programs ## how often this machine's manuals are accused, over 200 runs
	@PORTERO_MANUAL_RUNS=200 $(BUILD)/tests/test_manuals
