.PHONY: test-long-pause
test-long-pause: all ## stream a reply through the proxy across a pause of 100 s
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/network/test_web.py

.PHONY: test-net-clients
test-net-clients: all ## psql and ssh through net.connect; needs postgresql and openssh-server
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/network/test_net_clients.py

.PHONY: test-worker-memory
test-worker-memory: all ## fill the proxy with unread downloads, the content worker with escapes, and the spool
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/network/test_proxy_memory.py \
		tests/e2e/record/test_triggers.py tests/e2e/record/test_chain.py
