# End-to-end tests on one of Debian's kernels, under qemu. Not part of `make test`.

KERNEL ?= linux-image-amd64
KERNEL_TESTS := tests/e2e/capsule/test_held_folders.py tests/e2e/capsule/test_git_settings.py

.PHONY: test-kernel
test-kernel: all ## tests on Debian's kernel under qemu; KERNEL=PACKAGE and TESTS=... choose
	@tools/packaging/install-deps test kernel
	@tests/kernel/run $(BUILD) $(KERNEL) $(or $(TESTS),$(KERNEL_TESTS))
