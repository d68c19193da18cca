# The Node package. It needs no build: its source is JavaScript, which tsc checks against the types
# in its comments and in index.d.ts. Every capsule sees this copy, in lib/portero.

NODE_PACKAGE := $(BUILD)/lib/portero/node/portero

all: $(NODE_PACKAGE)/package.json \
	$(patsubst capsule/client/node/%,$(NODE_PACKAGE)/%,$(wildcard capsule/client/node/*))

$(NODE_PACKAGE)/%: capsule/client/node/%
	@install -D -m 644 $< $@

$(NODE_PACKAGE)/package.json: package.json
	@sed 's|capsule/client/node/||g' $< | install -D -m 644 /dev/stdin $@

# Pinned, since Debian's ESLint cannot read the language as Node 18 has it.
LINTERS := build/obj/lint

$(LINTERS)/.ready: tests/lint/package.json tests/lint/package-lock.json
	$(npm_install)
	@touch $@

test-programs: $(LINTERS)/.ready

.PHONY: lint-node
lint-node: $(LINTERS)/.ready
	@$(LINTERS)/node_modules/.bin/tsc --project tests/lint
	@NODE_PATH=$(LINTERS)/node_modules $(LINTERS)/node_modules/.bin/eslint --max-warnings 0 \
		--config tests/lint/eslint.config.js $(call tracked,'*.js' '*.[cm]js' '*.ts' '*.[cm]ts')

.PHONY: test-mcp-patience
test-mcp-patience: test-programs ## let the official MCP clients wait past their 60 s for an approval
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/embedding/test_mcp_patience.py
