# The programs once more, in $(BUILD)/faults, linked with a shim that makes one call fail.

faulty = $(patsubst $(BUILD)/%,$(BUILD)/faults/%,$(1))
FAULTY := $(call faulty,$(PROGRAMS))
WRAPPED = syscall $(shell sed -nE 's/^(CALL|MEMORY).([a-z0-9_]+),.*/\2/p' tests/faults/faults.c)

$(foreach name,$(NAMES),$(eval $(call faulty,$(call program,$(name))): $(call objects,$(name))))

$(FAULTY): $(call object,tests/faults/faults.c) $(SUPPORT)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -s $(WRAPPED:%=-Wl,--wrap=%) -pie -o $@ $(filter %.o,$^) $(SUPPORT) \
		$(LIBRARIES) && chmod 755 $@

.PHONY: faulty stress
test-programs: faulty
faulty: all $(FAULTY)
	@cp -a $(BUILD)/lib $(BUILD)/share $(BUILD)/faults

stress: faulty ## 1,000 kills, 200 capsules at once, and thousands of failed calls
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/stress $(TESTS)
