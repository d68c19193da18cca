.PHONY: bench
bench: all ## measure speed and memory; BENCH='--quick AREA' picks less
	@tools/packaging/install-deps build bench
	@$(PYTHON) -B tools/bench/run_bench.py $(BUILD) $(BENCH)

BENCH_PROGRAMS := $(addprefix $(BUILD)/bench/,call-bench notify-floor read-floor start-floor)
bench: $(BENCH_PROGRAMS)
$(BUILD)/bench/call-bench: $(BUILD)/obj/tools/bench/call_bench.o
$(BUILD)/bench/notify-floor: $(BUILD)/obj/tools/bench/notify_floor.o
$(BUILD)/bench/read-floor: $(BUILD)/obj/tools/bench/read_floor.o
$(BUILD)/bench/start-floor: $(BUILD)/obj/tools/bench/start_floor.o

$(BENCH_PROGRAMS): $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $(filter %.o,$^) $(ARCHIVE) $(LIBRARIES)
