# Installing and packaging. The installed tree has the shape of build/, and the programs find each
# other from their own path, so one build serves any PREFIX.

LIB ?= lib
quoted = '$(subst ','\'',$(1))'
INSTALL_FILES = BUILD=$(BUILD) ROLES='$(filter-out %/bin/portero,$(PROGRAMS))' LIB=$(LIB) \
	DESTDIR=$(call quoted,$(DESTDIR)) PREFIX=$(call quoted,$(PREFIX)) PYTHON=$(PYTHON) \
	tools/packaging/install-files

.PHONY: install uninstall deb test-packages
install: all ## install below PREFIX (/usr/local), and DESTDIR if that is set
	@$(INSTALL_FILES) install

uninstall: ## remove what `make install` put there
	@$(INSTALL_FILES) uninstall

deb: ## install missing packages, and build Debian packages into build/deb
	@tools/packaging/install-deps build deb verifier
	@tools/packaging/build-deb $(VERSION) $(BUILD)/deb

test-packages: all ## as root, on a host without Portero: install it both ways, try it, remove it
	@tools/packaging/install-deps build deb packages test
	@JOBS=0 PASS=root PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/project/test_packages.py
