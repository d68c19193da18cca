# The libraries that read documents. No other program is compiled or linked with them.

EXTRACT_PACKAGES := poppler-glib gmime-3.0 libzip expat
EXTRACT_INCLUDES = $(patsubst -I%,-isystem %, \
	$(shell pkg-config --cflags-only-I $(EXTRACT_PACKAGES) 2>/dev/null))

$(BUILD)/obj/broker/workers/extract/%.o: INCLUDES += $(EXTRACT_INCLUDES)
$(BUILD)/obj/tests/fuzz/fuzz_extract.o tidy: INCLUDES += $(EXTRACT_INCLUDES)
%/portero-extract %/fuzz_extract: LIBRARIES += \
	$(shell pkg-config --libs $(EXTRACT_PACKAGES) 2>/dev/null)
