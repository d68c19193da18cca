# The real coding agents in capsules, against a stand-in API. They are over 1 GB, so `make test`
# leaves them out, and they are only linked into the build folder, which the ordinary user's pass
# copies, while these tests run.

AGENTS := build/obj/agents

$(AGENTS)/.ready: tests/agents/package.json
	@command -v npm >/dev/null || tools/packaging/install-deps npm
	@mkdir -p $(@D) && cp $< $(@D)
	$(call SAY,NPM)cd $(@D) && umask 022 && \
		npm install --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null && \
		node node_modules/@anthropic-ai/claude-code/install.cjs && \
		node node_modules/opencode-ai/postinstall.mjs
	@touch $@

.PHONY: test-agents
test-agents: all $(AGENTS)/.ready ## run the real coding agents in capsules, and check `import`
	@tools/packaging/install-deps agents
	@set -e; trap 'rm -rf $(BUILD)/agents' EXIT; mkdir -p $(BUILD)/agents; \
		cp -alf $(AGENTS)/node_modules $(BUILD)/agents; \
		JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow \
			tests/e2e/secrets/test_agents.py tests/e2e/grant/test_import_oracle.py \
			tests/e2e/record/test_upload_story.py

.PHONY: test-registries
test-registries: all ## fetch with Cargo and Maven under their profiles
	@tools/packaging/install-deps registries
	@PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/grant/test_registries.py
