# Every job of tests/e2e/everyday. `make test` runs those that need only Debian's packages. uv comes
# from CONDA_ENV, as in mk/real_programs.mk.

.PHONY: test-everyday
test-everyday: all ## real jobs outside, in a capsule and in a stage, compared; needs CONDA_ENV
	@test -x '$(CONDA_ENV)/bin/uv' || { echo 'Set CONDA_ENV; see mk/real_programs.mk' >&2; exit 1; }
	@tools/packaging/install-deps test
	@ln -sfn '$(abspath $(CONDA_ENV))' $(BUILD)/conda
	@npm install --prefix $(BUILD)/everyday --ignore-scripts --no-audit --no-fund --loglevel=error \
		pnpm@10 vite@7 >/dev/null
	@PASS=user PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m 'slow or not slow' tests/e2e/everyday $(TESTS)
