# The files that each program is made of. A program can call nothing that is not on its list, and
# tests/e2e/project/test_layers.py holds the lists to the layers. `make sizes` counts their lines.

in = $(addprefix $(1)/,$(addsuffix .c,$(2)))
all_in = $(foreach folder,$(1),$(wildcard $(folder)/*.c))
all_below = $(sort $(shell find $(1) -name '*.c'))

BASE := $(call in,proto,base buf path text wire lockdown_memory)
CONFINED := $(BASE) proto/lockdown.c
DECIDE := $(call in,broker/policy,builtin grant guard match pattern request tools) \
	$(call in,broker/shared,sieve url)
DECODE := $(call all_in,broker/compile) broker/policy/unpack.c
JSON := $(call in,proto,format json json_values)
KEYS := $(call in,proto,arena subjects)
LEAKS := $(call in,broker/shared,formats leak marks)
READER := $(call in,broker/query,cause held owners reader remote render) \
	$(call in,broker/query,search search_grams search_keys snapshot) $(KEYS) \
	broker/shared/daemon_socket.c $(JSON) \
	$(call in,proto,blob fault io outcome outcome_spellings places surroundings wire_copy)
LOADER := $(call in,tools/grant,compose database entry finish flags merge misreading parse setup) \
	$(call in,broker/launcher/grant,bounds build free guards items protected) \
	broker/compile/patterns.c $(call in,broker/shared,document field) $(DECIDE)
ANALYSIS := $(filter-out %/main.c %/explain.c %/extract.c,$(call all_in,broker/workers/content)) \
	broker/shared/examination.c

NAMES := portero broker recorder keyring launcher init proxy mail db pg content backup vault sender \
	extract loader daemon query serve console inspect settings changes patch sources conversation tracer

broker_SOURCES := $(call all_below,broker/main broker/core broker/mediate broker/observe) \
	$(call all_in,broker/policy) $(LEAKS) $(CONFINED) \
	$(call in,proto,blob channel fault io json outcome places wire_copy) \
	$(call in,broker/secrets,authority names) \
	$(call in,broker/shared,account batch landlock_rights mail_fields sieve terms tracing url)

recorder_SOURCES := $(call all_below,broker/record) $(KEYS) $(CONFINED) \
	$(call in,proto,fault io places)

keyring_SOURCES := $(call all_in,broker/workers/keyring) $(call in,broker/secrets,ledger names stored) \
	$(call in,broker/shared,locked marks money url) $(CONFINED) \
	$(call in,proto,channel fault format io places wire_copy)

launcher_SOURCES := $(call all_below,broker/launcher) $(call all_in,broker/compile broker/policy) \
	$(call in,capsule,bwrap landlock) \
	$(call in,broker/shared,cgroups changes gitconfig gitconfig_rules gitconfig_worker gitindex) \
	$(call in,broker/shared,landlock_rights layers sieve url) $(CONFINED) \
	$(JSON) $(call in,proto,buf_consume fault io places spawn)

init_SOURCES := $(call all_in,capsule/init) capsule/landlock.c $(BASE)

proxy_SOURCES := $(call all_in,broker/workers/proxy) $(LEAKS) \
	$(call in,broker/shared,api_json batch examination forms locked url worker_limits) $(CONFINED) \
	$(call in,proto,buf_consume channel fault io json wire_copy)

conversation_SOURCES := $(call all_in,broker/workers/conversation) $(LEAKS) \
	$(call in,broker/shared,api_json worker_limits) $(CONFINED) $(call in,proto,buf_consume io)

mail_SOURCES := $(call all_in,broker/workers/mail) $(call in,broker/shared,mail_fields worker_limits) \
	$(CONFINED) proto/io.c

sender_SOURCES := $(call all_in,broker/workers/sender) \
	$(call in,broker/shared,landlock_rights url worker_limits) $(CONFINED) proto/fault.c

db_SOURCES := $(call all_in,broker/workers/db) broker/shared/worker_limits.c $(CONFINED) \
	$(JSON) proto/fault.c

pg_SOURCES := $(call all_in,broker/workers/db/pg) broker/workers/db/rows.c \
	$(call in,broker/shared,url worker_limits) $(CONFINED) $(JSON) $(call in,proto,fault io)

content_SOURCES := $(call all_in,broker/workers/content) broker/shared/examination.c \
	$(CONFINED)

extract_SOURCES := $(call all_in,broker/workers/extract) \
	$(call in,broker/shared,examination worker_limits) $(CONFINED)

sources_SOURCES := $(call all_in,broker/workers/sources) $(LEAKS) \
	$(call in,broker/shared,examination worker_limits) $(CONFINED) $(call in,proto,outcome wire_copy)

backup_SOURCES := $(call all_in,broker/workers/backup) $(DECODE) $(DECIDE) \
	$(call in,broker/shared,changes worker_limits) $(CONFINED) $(call in,proto,fault io places)

tracer_SOURCES := $(call all_in,broker/workers/tracer broker/policy) capsule/watched.c \
	$(call in,broker/shared,sieve tracing url) $(CONFINED) $(call in,proto,fault json outcome places)

vault_SOURCES := $(call all_in,broker/workers/vault) $(call in,broker/secrets,names stored) \
	$(call in,broker/shared,locked marks url) $(BASE) $(call in,proto,fault io places surroundings)

loader_SOURCES := $(call all_in,tools/grant/loader) $(LOADER) \
	$(call in,tools/grant,site site_apply sub_agent system) \
	$(call in,broker/launcher/grant,describe encode) $(CONFINED) $(JSON) $(call in,proto,fault io places)

settings_SOURCES := $(call all_in,tools/run/settings) broker/shared/document.c $(CONFINED) \
	$(call in,proto,fault io)

daemon_SOURCES := $(call all_in,broker/daemon) $(call in,broker/shared,cgroups daemon_socket document field) \
	broker/shared/retention.c capsule/bwrap.c $(CONFINED) \
	$(call in,proto,fault io places spawn surroundings)

query_SOURCES := $(call all_in,broker/daemon/query broker/record) $(READER) $(LEAKS) \
	$(call in,broker/query,bundle handover history live proof verify) \
	$(call in,broker/shared,leak_free terms) $(CONFINED)

serve_SOURCES := $(call in,tools/console,answer api api_runs api_store api_totals approvers child) \
	$(call in,tools/console,health jobs main parameters token) $(READER) \
	$(call in,broker/query,acta bundle fate filter find live proof question refusals runs spend) \
	$(call in,broker/query,handover health tally targets verify) tools/record/metrics.c \
	$(call all_in,broker/record) $(call in,broker/secrets,ledger names stored upkeep) \
	$(call in,broker/shared,locked marks money url) $(CONFINED) $(call in,proto,channel spawn)

console_SOURCES := $(call all_in,tools/console/console) $(call in,tools/console,answer body) \
	$(CONFINED) $(JSON) $(call in,proto,channel io)

inspect_SOURCES := $(call all_in,tools/console/inspect) $(call in,tools/console,answer body) \
	$(LOADER) tools/grant/predict.c $(call in,broker/launcher/grant,private resolve) \
	$(call in,broker/policy,advice decide) $(ANALYSIS) $(LEAKS) \
	$(call in,broker/shared,leak_free mail_fields) \
	$(READER) $(call in,broker/query,acta bundle bundle_check conversation handover proof) \
	$(call all_in,tools/report) \
	$(call in,broker/record,checkpoint crash db files grams index keys lock pages tree txn) $(CONFINED)

changes_SOURCES := $(call all_in,tools/changes broker/record) $(READER) $(DECIDE) $(LEAKS) \
	$(call in,tools,console/answer output record/common sets) \
	$(call in,broker/query,acta bundle bundle_check filter find handover live proof runs targets) \
	$(call in,broker/launcher/grant,free guards protected) $(DECODE) \
	$(call in,broker/shared,changes layers) $(BASE) proto/spawn.c

patch_SOURCES := $(call all_in,tools/changes/patch) $(CONFINED)

# Runs during the build, and is not installed.
filters_SOURCES := $(call all_in,capsule/filters) $(call in,capsule,filter watched) \
	$(call in,proto,base buf fault io text)

libportero_SOURCES := $(call all_in,capsule/client) \
	$(call in,proto,base buf buf_consume fault io outcome outcome_spellings text wire)

portero_SOURCES := $(call all_in,tools $(addprefix tools/,alerts check doctor grant import inside live \
	record report run secrets)) $(call in,tools/console,approvers token) $(KEYS) \
	$(call all_in,broker/launcher/grant broker/query broker/record broker/secrets) \
	broker/compile/patterns.c $(call in,broker/daemon,config site_file) broker/shared/cgroups.c \
	$(call all_in,tools/upkeep) broker/daemon/state.c broker/shared/retention.c \
	$(call in,broker/policy,advice decide) $(DECIDE) \
	$(call in,broker/shared,changes connect_to daemon_socket document field forms locked mail_fields money \
	money_parse sender) $(LEAKS) $(call in,broker/shared,api_json leak_free) \
	$(call in,broker/workers/proxy,api_terms estimate header) \
	$(call in,capsule,bwrap landlock) $(call in,capsule/client,call exchange fetch transfer) \
	$(call all_in,capsule/client/mcp) $(BASE) $(JSON) \
	$(call in,proto,blob buf_consume fault io outcome outcome_spellings places spawn) \
	$(call in,proto,surroundings wire_copy)

program = $(BUILD)/$(if $(filter portero,$(1)),bin/portero,libexec/portero/portero-$(1))
objects = $(call object,$(sort $($(1)_SOURCES)))
PROGRAMS := $(foreach name,$(NAMES),$(call program,$(name)))
$(foreach name,$(NAMES),$(eval $(call program,$(name)): $(call objects,$(name))))

# It parses no URL, and every run would pay for loading these.
$(call program,tracer): private LIBRARIES := $(filter-out -lidn2 -lunistring,$(LIBRARIES))

# A capsule started by root runs these under another uid, whatever the builder's umask.
$(PROGRAMS): $(SUPPORT)
	@mkdir -p $(@D)
	$(call SAY,LINK)$(LINK) -pie -o $@ $(filter %.o,$^) $(SUPPORT) $(LIBRARIES) && chmod 755 $@

$(BUILD)/obj/compile-filters: $(call objects,filters)
	$(call SAY,LINK)$(LINK) -pie -o $@ $^ $(LIBRARIES)

# Tests and benchmarks take what they call from an archive of everything. No program does.
ARCHIVE := $(BUILD)/obj/tested.a
$(ARCHIVE): $(call object,$(filter-out %/main.c tools/portero.c, \
		$(sort $(foreach name,$(NAMES) libportero,$($(name)_SOURCES))))) \
		$(SUPPORT_OBJECTS)
	$(call SAY,AR)rm -f $@ && $(AR) qcs $@ $^

.PHONY: sources sizes
sources:
	@$(foreach name,$(NAMES) libportero filters,echo $(name) $(sort $($(name)_SOURCES));)

sizes: ## count the lines of C that each program is made of
	@$(MAKE) -s sources | $(PYTHON) tools/packaging/sizes.py
