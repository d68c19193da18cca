# The independent verifier, from Debian's Go sources alone. `make` leaves it out, so that Portero
# itself builds without Go.

VERIFIER := $(BUILD)/verifier/portero-verify
GO = GO111MODULE=off GOPATH=/usr/share/gocode GOFLAGS= CGO_ENABLED=0 \
	GOCACHE=$(abspath build)/obj/go go

$(VERIFIER): $(wildcard tools/verifier/*.go)
	@command -v go >/dev/null || { echo "Run tools/packaging/install-deps verifier first." >&2; false; }
	@mkdir -p $(@D)
	$(call SAY,GO)$(GO) build -o $@ $^

.PHONY: lint-go
lint: lint-go
lint-go:
	@! gofmt -l tools/verifier | grep .
	@$(GO) vet tools/verifier/*.go

.PHONY: verifier install-verifier uninstall-verifier
verifier: $(VERIFIER) ## build portero-verify, which checks bundles without Portero's code; needs Go
test-programs: $(VERIFIER)

install-verifier: $(VERIFIER) ## install it and its manual page, as `make install` does the rest
	install -D -m 755 -t $(call quoted,$(DESTDIR)$(PREFIX)/bin) $<
	install -D -m 644 -t $(call quoted,$(DESTDIR)$(PREFIX)/share/man/man1) tools/verifier/portero-verify.1

uninstall-verifier: ## remove those two
	rm -f $(call quoted,$(DESTDIR)$(PREFIX))/bin/portero-verify \
		$(call quoted,$(DESTDIR)$(PREFIX))/share/man/man1/portero-verify.1
