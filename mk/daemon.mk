.PHONY: test-daemon-slow
test-daemon-slow: test-programs ## 1,000 kills of the daemon and under it, and a stalled caller
	@PASS=root PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/daemon $(TESTS)
