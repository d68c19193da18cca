# How C is compiled. mk/programs.mk says which files each program is made of.

PACKAGES := libprotobuf-c libcap-ng libseccomp lmdb jansson libevent_core libsodium libidn2 \
	openssl gumbo libcurl sqlite3 zlib libzstd libgit2 libpq

ifeq ($(shell pkg-config --exists libllhttp 2>/dev/null && echo yes),yes)
PACKAGES += libllhttp
else ifneq ($(wildcard /usr/share/llhttp/llhttp.c),)
LLHTTP_CFLAGS := -isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1
LLHTTP_OBJECTS := $(addprefix $(BUILD)/obj/llhttp/,api.o http.o llhttp.o)
endif

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla -Wundef -Wpointer-arith -Wimplicit-fallthrough
# GCC 11 cannot zero local variables, and has no third level of _FORTIFY_SOURCE.
ZERO_LOCALS := $(shell flag=-ftrivial-auto-var-init=zero; \
	$(CC) $$flag -E -x c /dev/null >/dev/null 2>&1 && echo $$flag)
HARDENING := -fPIC -fno-plt -fstack-protector-strong -fstack-clash-protection -fvisibility=hidden \
	$(ZERO_LOCALS) -ffunction-sections -fdata-sections \
	$(if $(filter x86_64,$(shell uname -m)),-fcf-protection)
ifdef SANITIZE
HARDENING += -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -O1
else
HARDENING += -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=$(if $(ZERO_LOCALS),3,2)
endif

INCLUDES := -std=c11 -D_GNU_SOURCE -DPORTERO_VERSION='"$(VERSION)"' -I. -isystem $(BUILD)/gen \
	$(LLHTTP_CFLAGS) $(shell pkg-config --cflags $(PACKAGES) 2>/dev/null)
COMPILE = $(CC) $(INCLUDES) $(CPPFLAGS) $(CFLAGS) $(HARDENING)
LINK = $(CC) $(CFLAGS) $(HARDENING) -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections \
	$(LDFLAGS)
# With -lc first, the linker does not load libm into every user of libunistring, for frexp().
LIBRARIES := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lunistring -lresolv -lc -lm
SAY = $(if $(V),,@printf '  %-6s %s\n' $(1) $@;)

object = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
SCHEMAS := $(wildcard proto/*.proto)
GENERATED := $(SCHEMAS:%.proto=$(BUILD)/gen/%.pb-c.h)

# What is not Portero's own source: the code that protoc-c writes, the filters that libseccomp
# compiles, and llhttp where the system has no library of it.
SUPPORT := $(BUILD)/obj/support.a
SUPPORT_OBJECTS := $(SCHEMAS:%.proto=$(BUILD)/obj/%.pb-c.o) $(BUILD)/obj/filters.o $(LLHTTP_OBJECTS)
$(SUPPORT): $(SUPPORT_OBJECTS)
	$(call SAY,AR)rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/obj/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(call SAY,CC)$(COMPILE) $(WARNINGS) -MD -MP -c -o $@ $<

$(BUILD)/obj/%.pb-c.o: $(BUILD)/gen/%.pb-c.c | $(GENERATED)
	@mkdir -p $(@D)
	$(call SAY,CC)$(COMPILE) -MD -MP -c -o $@ $<

$(BUILD)/gen/filters.c: $(BUILD)/obj/compile-filters
	$(call SAY,BPF)ASAN_OPTIONS=detect_leaks=0 $< >$@

$(BUILD)/obj/filters.o: $(BUILD)/gen/filters.c proto/filters.h
	$(call SAY,CC)$(COMPILE) $(WARNINGS) -c -o $@ $<

$(BUILD)/obj/llhttp/%.o: /usr/share/llhttp/%.c | libraries-present
	@mkdir -p $(@D)
	$(call SAY,CC)$(COMPILE) -c -o $@ $<

$(BUILD)/gen/proto/%.pb-c.c $(BUILD)/gen/proto/%.pb-c.h: proto/%.proto | libraries-present
	@mkdir -p $(@D)
	$(call SAY,PROTO)protoc-c -Iproto --c_out=$(@D) $<

INCLUDES += -isystem $(BUILD)/gen/proto

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
