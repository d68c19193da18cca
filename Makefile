# Portero. `make` builds into build/ and installs nothing; `make help` lists the other targets.

VERSION := 0.1.0
PREFIX ?= /usr/local
DESTDIR ?=
BUILD ?= $(if $(SANITIZE),build-asan,build)
PYTHON ?= /usr/bin/python3

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory

include mk/compile.mk mk/programs.mk
include $(filter-out mk/compile.mk mk/programs.mk,$(sort $(wildcard mk/*.mk)))

.PHONY: all clean help
all: $(PROGRAMS) ## build everything into build/

clean: ## remove what was built
	rm -rf build build-asan

help: ## list these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1\t\2/p' Makefile mk/*.mk | sort | expand -t 18
