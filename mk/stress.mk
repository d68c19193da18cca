# The programs once more, in $(BUILD)/faults, linked with a shim that makes one call fail.

faulty = $(patsubst $(BUILD)/%,$(BUILD)/faults/%,$(1))
FAULTY := $(call faulty,$(PROGRAMS))
WRAPPED = syscall $(shell sed -nE 's/^(CALL|MEMORY).([a-z0-9_]+),.*/\2/p' tests/faults/faults.c)

$(foreach main,$(MAINS),$(eval $(call faulty,$(call role,$(main))): $(call object,$(main))))
$(call faulty,$(BUILD)/bin/portero): $(call object,$(COMMAND_SOURCES))
$(call faulty,$(call role,broker/main/main.c)): $(call object,$(filter broker/main/% broker/core/%,$(SOURCES)))

$(FAULTY): $(call object,tests/faults/faults.c) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -s $(WRAPPED:%=-Wl,--wrap=%) -pie -o $@ $(filter %.o,$^) $(ARCHIVE) \
		$(LIBRARIES) && chmod 755 $@

.PHONY: faulty stress
test-programs: faulty
faulty: all $(FAULTY)
	@cp -a $(BUILD)/lib $(BUILD)/share $(BUILD)/faults

stress: faulty ## 1,000 kills, 200 capsules at once, and thousands of failed calls
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/stress $(TESTS)
