# Fuzzers: tests/fuzz/NAME_fuzz.c is a libFuzzer program, under ASan and UBSan.

FUZZ_CC := clang
FUZZED := $(OBJ)/fuzzed
FUZZERS := $(if $(filter x86_64,$(ARCH)),$(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/*_fuzz.c)))
# Leaves out what no fuzzer may reach, and so need not be compiled again: KVM, libslirp and TLS.
UNDER_FUZZ := $(filter-out %/main.c %_fuzz.c services/import/% services/tar/% \
	$(addprefix services/net/,nat.c resolv_reader.c dns_forward.c allow_list_filter.c) \
	$(addprefix services/broker/,authority.c connection.c dial.c stream.c tls.c trust.c), \
	$(wildcard common/*.c contracts/*.c devices/*.c sandbox/*/*.c services/*/*.c tools/mcp/*.c \
		tools/serve/wire.c tools/serve/orders.c tools/serve/web/parsing.c \
		vmm/state.c vmm/memory.c $(addprefix vmm/arch/x86_64/,loader.c save.c features.c cpuid.c) \
		tests/fuzz/*.c))

# The helpers' own loops would only distract the search.
$(FUZZED)/%.o: GUIDED := -fsanitize=fuzzer-no-link
$(FUZZED)/tests/fuzz/fuzz.o: GUIDED :=
$(FUZZED)/%.o: %.c
	@mkdir -p $(@D)
	$(call say,CC)$(FUZZ_CC) $(LANGUAGE) -Wno-gnu $(GUIDED) $(SANITIZE) -O1 -gline-tables-only \
		-MMD -MP -c -o $@ $<

$(FUZZED)/product.a: $(patsubst %.c,$(FUZZED)/%.o,$(UNDER_FUZZ))
	$(call say,AR)rm -f $@ && $(AR) rcsTP $@ $^

$(BUILD)/tests/fuzz/%_fuzz: $(FUZZED)/tests/fuzz/%_fuzz.o $(FUZZED)/tests/fuzz/fuzz.o $(FUZZED)/product.a
	@mkdir -p $(@D)
	$(call say,LD)$(FUZZ_CC) -fsanitize=fuzzer $(SANITIZE) -o $@ $^ \
		$$(nm $< | sed -n 's/.* T __wrap_/-Wl,--wrap=/p') \
		-Wl,--as-needed -linih -ljansson -lhttp_parser -lcrypto -lm

# `make test` runs each briefly.
UNIT_TESTS += $(FUZZERS)
test-unit: $(FUZZERS)

# make fuzz ONLY='devices fs' SECONDS_EACH=3600
SECONDS_EACH := 300
CHOSEN_FUZZERS := $(if $(ONLY),$(ONLY:%=$(BUILD)/tests/fuzz/%_fuzz),$(FUZZERS))

.PHONY: fuzz coverage
fuzz:
	@tools/dev/build/packages.sh build test
	@+$(SUBMAKE) $(CHOSEN_FUZZERS)
	@status=0; for fuzzer in $(CHOSEN_FUZZERS); do \
		tests/fuzz/run.sh $$fuzzer $(SECONDS_EACH) || status=1; done; exit $$status

# The devices' unit tests and their fuzzer, built again to count lines instead of checking them.
COVERED := $(patsubst $(BUILD)/%,$(BUILD)/coverage/%,$(filter $(BUILD)/tests/devices/% %/devices_fuzz,$(UNIT_TESTS)))

coverage:
	@tools/dev/build/packages.sh build test
	@+$(SUBMAKE) BUILD=$(BUILD)/coverage CC='$(FUZZ_CC) -Wno-gnu' \
		SANITIZE='-fprofile-instr-generate -fcoverage-mapping' \
		UNDER_TEST='$(filter common/% devices/% tests/common/% tests/support/% tests/devices/%,$(UNDER_TEST))' \
		UNDER_FUZZ='$(filter common/% devices/% %/machine.c,$(UNDER_FUZZ))' $(COVERED)
	@tests/fuzz/coverage.sh $(BUILD)/coverage $(COVERED)
