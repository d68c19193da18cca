# store-bench writes stores for the benchmarks and for the tests, through the broker's own code.

STORE_BENCH := $(BUILD)/bench/store-bench

$(STORE_BENCH): $(BUILD)/obj/tools/bench/store_bench.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $< $(ARCHIVE) $(LIBRARIES)

test-programs bench: $(STORE_BENCH)

.PHONY: stress-store
stress-store: test-programs ## kill hundreds of the store's readers and writers
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/record/test_store.py

.PHONY: test-conversation-slow
test-conversation-slow: test-programs ## keep a reply that is larger than a commit
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/record/test_conversation.py
