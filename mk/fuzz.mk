# Each tests/fuzz/fuzz_NAME.c is linked twice: with a small seeded driver among the unit tests, and
# with libFuzzer in a build folder of its own.

FUZZ_SECONDS ?= 600
FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZERS := $(FUZZ:%=$(BUILD)/tests/fuzz_%)
FUZZ_DRIVER := $(if $(LIBFUZZER),,$(call object,tests/fuzz/driver.c))
FUZZ_FLAGS := -fPIC -ffunction-sections -fdata-sections -fno-omit-frame-pointer \
	-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all

$(BUILD)/tests/fuzz_import: $(call object,$(wildcard tools/import/*.c) tools/explain.c)
$(BUILD)/tests/fuzz_mcp: STAND_INS := -Wl,--wrap=connect

$(FUZZERS): $(BUILD)/tests/%: $(BUILD)/obj/tests/fuzz/%.o $(FUZZ_DRIVER) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) $(LIBFUZZER) $(STAND_INS) -pie -o $@ $(filter %.o,$^) $(ARCHIVE) \
		$(LIBRARIES)

.PHONY: fuzz fuzz-short fuzzers
fuzzers test-programs: $(FUZZERS)
unit: fuzz-short

fuzz-short: $(FUZZERS)
	@tests/fuzz/run $(BUILD) short $(FUZZ)

fuzz: ## libFuzzer on every parser, FUZZ_SECONDS (600) each; FUZZ='grant http' picks some
	@tools/packaging/install-deps build fuzz
	@$(MAKE) fuzzers BUILD=build-fuzz CC=clang CFLAGS='-O1 -g' WARNINGS= \
		HARDENING='$(FUZZ_FLAGS)' LIBFUZZER=-fsanitize=fuzzer
	@tests/fuzz/run build-fuzz $(FUZZ_SECONDS) $(FUZZ)
