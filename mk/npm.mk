# The npm packages of the end-to-end tests, in $(BUILD)/node_modules. They are fetched once, with no
# install scripts, and every build folder links to the same files.

NPM_CACHE := build/obj/npm

test-programs: $(BUILD)/node_modules/.ready

# Some Node.js packages carry npm and conflict with Debian's, so that is only installed if missing.
define npm_install
@command -v npm >/dev/null || tools/packaging/install-deps npm
@mkdir -p $(@D) && cp $^ $(@D)
$(call SAY,NPM)cd $(@D) && umask 022 && \
	npm ci --ignore-scripts --no-audit --no-fund --prefer-offline --loglevel=error >/dev/null
endef

# Source maps and type declarations go, because each run as an ordinary user copies the folder.
$(NPM_CACHE)/.ready: tests/npm/package.json tests/npm/package-lock.json
	$(npm_install)
	@find $(@D)/node_modules -type f \( -name '*.map' -o -name '*.ts' -o -name '*.[cm]ts' \) -delete
	@touch $@

$(BUILD)/node_modules/.ready: $(NPM_CACHE)/.ready
	@rm -rf $(@D) && mkdir -p $(BUILD)
	@cp -al $(NPM_CACHE)/node_modules $(@D) 2>/dev/null || cp -a $(NPM_CACHE)/node_modules/. $(@D)
	@touch $@
