# Each released format, built from this repository's history into $(BUILD)/releases/COMMIT, for the
# tests of what its users stored and wrote. Without the history, the stored fixtures stand in.

RELEASES := $(shell for commit in 440eb6e; do \
	git cat-file -e $$commit^{commit} 2>/dev/null && echo $$commit; done)

test-programs: $(RELEASES:%=$(BUILD)/releases/%/bin/portero)

# Every build folder links to the same files.
$(BUILD)/releases/%/bin/portero: build/obj/releases/%/build/bin/portero
	@rm -rf $(BUILD)/releases/$* && mkdir -p $(BUILD)/releases/$*
	@cd build/obj/releases/$*/build && \
		cp -a bin examples lib libexec share ../tools/examples/embed.py $(abspath $(BUILD))/releases/$*

# Its makefile asks for PCRE2, which it never used.
build/obj/releases/%/build/bin/portero:
	@rm -rf build/obj/releases/$* && mkdir -p build/obj/releases/$*
	@git archive $* | tar -x -C build/obj/releases/$*
	@sed -i 's/libpcre2-8//' build/obj/releases/$*/mk/compile.mk
	$(call SAY,MAKE)$(MAKE) -s -C build/obj/releases/$* all build/examples/embed BUILD=build \
		SANITIZE= CFLAGS=-O0 HARDENING=-fPIC\ -ffunction-sections WARNINGS= >/dev/null
