# The console's files are built into portero-console, and the report's style into portero.
$(call object,tools/console/console/assets.c): $(wildcard tools/console/assets/*)
$(call object,tools/report/report.c): tools/report/report.css

.PHONY: screenshot
screenshot: test-programs ## as root: take docs/console.png anew
	@tools/packaging/install-deps test screenshot
	@PORTERO_SCREENSHOT=$(CURDIR)/docs/console.png JOBS=0 PASS=root PYTHON=$(PYTHON) \
		tests/run-e2e $(BUILD) tests/e2e/console/test_browser.py -k hostile
	@pngquant --force --strip --nofs --ext .png docs/console.png

.PHONY: test-firefox
test-firefox: test-programs ## as root: the console's browser tests, in Firefox
	@tools/packaging/install-deps test firefox
	@JOBS=0 PASS=root PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/console/test_browser.py
