# store-bench writes stores for the benchmarks and for the tests, through the broker's own code.

STORE_BENCH := $(BUILD)/bench/store-bench

$(STORE_BENCH): $(BUILD)/obj/tools/bench/store_bench.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $< $(ARCHIVE) $(LIBRARIES)

# Another implementation of checkpoints and proofs, from Debian's Go sources alone.
$(BUILD)/tests/check-bundle: tests/e2e/support/check_bundle.go
	@mkdir -p $(@D)
	$(call SAY,GO)GO111MODULE=off GOPATH=/usr/share/gocode GOFLAGS= CGO_ENABLED=0 \
		GOCACHE=$(abspath $(BUILD))/obj/go go build -o $@ $<

test-programs bench: $(STORE_BENCH)
test-programs: $(BUILD)/tests/check-bundle

.PHONY: stress-store
stress-store: test-programs ## kill hundreds of the store's readers and writers
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/record/test_store.py
