# What the build needs is listed in tools/packaging/deps/build.txt.

.PHONY: deps libraries-present
deps: ## install the Debian packages that the build lacks
	@tools/packaging/install-deps build

libraries-present:
	@CC='$(CC)' tools/packaging/check-deps $(CPPFLAGS) $(LLHTTP_CFLAGS) \
		$$(pkg-config --cflags libllhttp 2>/dev/null)
