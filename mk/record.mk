# The parser of cursors belongs to the command line, and so is not in the archive.
$(BUILD)/tests/fuzz_cursor: $(call object,tools/record/cursor.c tools/record/common.c)
