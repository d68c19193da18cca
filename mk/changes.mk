.PHONY: test-changes-slow
test-changes-slow: test-programs ## many sequences of file operations, and a fault at every write
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/changes
