# The shipped profiles, and the rules for programs. The default grant is built in, so that it needs no file.

PROFILES := $(patsubst tools/%,$(BUILD)/share/portero/%,$(wildcard tools/profiles/*.json tools/programs/*.conf))

all: $(PROFILES)

$(call object,broker/launcher/programs/shipped.c): $(wildcard tools/programs/*.conf)

$(PROFILES): $(BUILD)/share/portero/%: tools/%
	$(call SAY,COPY)install -D -m 644 $< $@

.PHONY: properties
properties: test-programs ## the long form of the property tests on grants
	@PORTERO_ROUNDS=100000 $(BUILD)/tests/test_grant_properties
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/grant/test_grant_run.py
