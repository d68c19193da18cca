.PHONY: test-long-pause
test-long-pause: all ## stream a reply through the proxy across a pause of 100 s
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/network/test_web.py

.PHONY: test-net-clients
test-net-clients: all ## psql and ssh through net.connect; needs postgresql and openssh-server
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/network/test_net_clients.py

.PHONY: test-proxy-memory
test-proxy-memory: all ## fill the proxy with hundreds of unread downloads and endless pages
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/network/test_proxy_memory.py
