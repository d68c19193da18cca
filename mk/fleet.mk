# Other people's schema, server and checker, for the tests of feeds and metrics.

# OTLP's schema, from a small package of OpenTelemetry's own that carries the .proto files.
OTLP_PACKAGE := @opentelemetry/otlp-grpc-exporter-base@0.38.0
OTLP_SHA256 := d18571f5b755106c9e681ee45886dd523ac30715a30dca8ff411646b9cc09064

test-programs: $(BUILD)/otlp/logs.desc

# Without it, only the tests of that schema fail.
$(BUILD)/otlp/logs.desc:
	@command -v npm >/dev/null || tools/packaging/install-deps npm
	@rm -rf $(@D) && mkdir -p $(@D)
	-$(call SAY,NPM)cd $(@D) && archive=$$(npm pack --silent --prefer-offline $(OTLP_PACKAGE)) && \
		echo "$(OTLP_SHA256)  $$archive" | sha256sum --check --quiet && tar -xzf "$$archive" && \
		protoc -Ipackage/build/protos --include_imports --descriptor_set_out=$(@F) \
			opentelemetry/proto/collector/logs/v1/logs_service.proto
	@rm -rf $(@D)/package $(@D)/*.tgz

# Unpacked, since installing Prometheus would start a service.
$(BUILD)/obj/promtool/promtool:
	@rm -rf $(@D) && mkdir -p $(@D)
	$(call SAY,UNPACK)cd $(@D) && { apt-get -qq download promtool 2>/dev/null || \
		apt-get -qq download prometheus; } && dpkg-deb --fsys-tarfile *.deb | \
		tar -x --strip-components=3 ./usr/bin/promtool && rm *.deb

.PHONY: test-fleet
test-fleet: test-programs ## install ClickHouse and feed it from three stores; run promtool
	@tools/packaging/install-deps fleet
	@$(MAKE) $(BUILD)/obj/promtool/promtool
	@PASS=root PYTHON=$(PYTHON) tests/run-e2e $(BUILD) -m slow \
		$(addprefix tests/e2e/record/test_,delivery.py fleet.py metrics.py)
