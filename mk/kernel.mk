# End-to-end tests on Debian's kernels, under qemu. Not part of `make test`.

# Each is a kernel's package, and which of Debian's bubblewraps goes with it.
KERNELS ?= linux-image-amd64:oldest linux-image-6.12-amd64:newest
KERNEL_TESTS = $(shell sed '1d; s|^|tests/e2e/|' tests/kernel/tests.txt)

.PHONY: test-kernels
test-kernels: all ## tests on Debian's kernels under qemu; KERNELS=... and TESTS=... choose
	@tools/packaging/install-deps test kernel
	@set -e; for pair in $(KERNELS); do \
		tests/kernel/run $(BUILD) $${pair%:*} $${pair#*:} $(or $(TESTS),$(KERNEL_TESTS)); done
