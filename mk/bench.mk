.PHONY: bench
bench: all ## measure speed and memory; BENCH='--quick AREA' picks less
	@tools/packaging/install-deps build bench
	@$(PYTHON) -B tools/bench/run_bench.py $(BUILD) $(BENCH)

bench: $(BUILD)/bench/call-bench

$(BUILD)/bench/call-bench: $(BUILD)/obj/tools/bench/call_bench.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $< $(ARCHIVE) $(LIBRARIES)

bench: $(BUILD)/bench/notify-floor

$(BUILD)/bench/notify-floor: $(BUILD)/obj/tools/bench/notify_floor.o $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $< $(ARCHIVE) $(LIBRARIES)
