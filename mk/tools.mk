.PHONY: test-db-slow
test-db-slow: test-programs ## let a query run into its real time limit
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/tools/test_db.py \
		tests/e2e/tools/test_postgres.py

# Debian's OpenSMTPD and Exim, for the tests of mail. They are unpacked and not installed, since
# installing one would start a service and remove the machine's own mail server. Package lists are
# fetched where the machine's are missing or stale. Without the servers, only those tests fail.
MAIL_SERVERS := opensmtpd exim4-daemon-light

test-programs: $(BUILD)/mail-servers/smtpd

$(BUILD)/mail-servers/smtpd:
	@rm -rf $(@D) && mkdir -p $(@D)/packages/lists/partial
	-$(call SAY,UNPACK)cd $(@D)/packages && \
		apt="apt-get -qq -o Dir::State::Lists=$$PWD/lists -o Dir::Cache=$$PWD" && \
		{ apt-get -qq download $(MAIL_SERVERS) 2>/dev/null || \
		  { $$apt update && $$apt download $(MAIL_SERVERS); }; } && \
		for package in *.deb; do dpkg-deb -x "$$package" .; done && \
		install -m 755 usr/sbin/exim4 usr/sbin/smtpd ..
	@rm -rf $(@D)/packages
