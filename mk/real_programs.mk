# Large real programs in a capsule. CONDA_ENV is an environment that every user can read, as from
#     micromamba create -p /opt/portero-tests -c conda-forge go-nocgo mise openjdk python uv

.PHONY: test-real-programs
test-real-programs: all ## Java, Maven, Chromium, Playwright, uv, mise and Go in a capsule; needs CONDA_ENV
	@test -d '$(CONDA_ENV)/conda-meta' || { echo 'Set CONDA_ENV; see mk/real_programs.mk' >&2; exit 1; }
	@tools/packaging/install-deps test real-programs
	@ln -sfn '$(abspath $(CONDA_ENV))' $(BUILD)/conda
	@npm install --prefix $(BUILD)/playwright --ignore-scripts --no-audit --no-fund --loglevel=error \
		playwright-core@1.64.1 >/dev/null
	@JOBS=1 PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow tests/e2e/capsule/test_real_programs.py $(TESTS)
