.PHONY: test-db-slow
test-db-slow: test-programs ## let a query run into its real time limit
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/tools/test_db.py
