# What agents embed: libportero and the Python module. Every capsule sees lib/portero, so that
# folder has its own copy of the library.

LIBRARY := $(BUILD)/lib/libportero.so.0
LIBRARY_OBJECTS := $(call object,$(libportero_SOURCES))
PYTHON_MODULE := $(patsubst capsule/client/%,$(BUILD)/lib/portero/%, \
	$(wildcard capsule/client/python/portero/*.py capsule/client/python/portero/py.typed))

EMBEDDING := $(BUILD)/lib/libportero.so $(BUILD)/include/portero.h $(BUILD)/lib/pkgconfig/portero.pc

all: $(EMBEDDING) $(BUILD)/lib/portero/libportero.so.0 $(PYTHON_MODULE)

$(LIBRARY): $(LIBRARY_OBJECTS) $(SUPPORT) capsule/client/libportero.map
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -shared -Wl,-soname,$(@F),--no-undefined \
		-Wl,--version-script,capsule/client/libportero.map \
		-o $@ $(LIBRARY_OBJECTS) $(SUPPORT) $(LIBRARIES)

$(BUILD)/lib/libportero.so: $(LIBRARY)
	@ln -sf $(<F) $@

# install(1) makes files and folders that any uid can read, whatever the builder's umask.
$(BUILD)/lib/portero/libportero.so.0: $(LIBRARY)
	@install -D -m 755 $< $@

$(BUILD)/lib/portero/python/%: capsule/client/python/%
	@install -D -m 644 $< $@

all: $(BUILD)/lib/portero/git-hooks/pre-push
$(BUILD)/lib/portero/git-hooks/%: capsule/git-hooks/%
	@install -D -m 755 $< $@

$(BUILD)/include/portero.h: capsule/client/portero.h
	@install -D -m 644 $< $@

$(BUILD)/lib/pkgconfig/portero.pc: capsule/client/portero.pc.in Makefile
	@mkdir -p $(@D)
	@sed 's/@VERSION@/$(VERSION)/' $< >$@

# Built the way the docs say, with this build's own flags added.
test-programs: $(BUILD)/examples/embed $(BUILD)/tests/client-probe
$(BUILD)/examples/embed: tools/examples/embed.c
$(BUILD)/tests/client-probe: tests/e2e/support/client_probe.c
$(BUILD)/examples/embed $(BUILD)/tests/client-probe: $(EMBEDDING)
	@mkdir -p $(@D)
	$(call SAY,CC)$(LINK) $(WARNINGS) -o $@ $(filter %.c,$^) -Wl,-rpath,'$$ORIGIN/../lib' \
		$$(PKG_CONFIG_PATH=$(BUILD)/lib/pkgconfig pkg-config --cflags --libs portero) && \
		chmod 755 $@

.PHONY: demo
demo: ## install missing packages, build, and watch an injected agent being stopped
	@tools/packaging/install-deps build
	@$(MAKE) -j$$(nproc) all
	@rm -rf $(BUILD)/demo
	@$(PYTHON) -B tools/examples/demo/demo.py --portero $(BUILD)/bin/portero --save $(BUILD)/demo
