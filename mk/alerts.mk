# `portero alerts` is part of the command line.
ALERTS := $(call all_in,tools/alerts)
portero_SOURCES += $(ALERTS)
$(call program,portero): $(call object,$(ALERTS))
