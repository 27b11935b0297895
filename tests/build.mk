# Unit tests: tests/FOLDER/NAME_test.c is a cmocka program. It links, under ASan and UBSan, against
# whatever it needs of the product and of the other C files beside it.

SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
CHECKED := $(OBJ)/checked
UNIT_FOLDERS := common contracts devices vmm services init sandbox tools
# What needs the other architecture's headers. The rest of arch/arm64 is tested everywhere.
FOREIGN_ON_x86_64 := $(shell grep -l arm64/kvm.h vmm/arch/arm64/*.c)
FOREIGN_ON_arm64 := vmm/arch/x86_64/% $(shell grep -l x86_64/ tests/vmm/*.c)
UNIT_SOURCES := $(if $(CROSS),,$(filter-out $(FOREIGN_ON_$(ARCH)), \
	$(shell find $(UNIT_FOLDERS:%=tests/%) tests/support -name '*.c' 2>/dev/null)))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(filter %_test.c,$(UNIT_SOURCES)))
UNDER_TEST := $(filter-out %/main.c %_test.c tools/dev/% tools/lab/% $(FOREIGN_ON_$(ARCH)), \
	$(shell find $(UNIT_FOLDERS) -name '*.c' 2>/dev/null) $(UNIT_SOURCES))

$(CHECKED)/%.o: %.c
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(LANGUAGE) -Wall -Wextra $(SANITIZE) -O1 -g -MMD -MP -c -o $@ $<

# Thin, because folders may hold files of the same name.
$(CHECKED)/product.a: $(patsubst %.c,$(CHECKED)/%.o,$(UNDER_TEST))
	$(call say,AR)rm -f $@ && $(AR) rcsTP $@ $^

$(BUILD)/tests/%_test: $(CHECKED)/tests/%_test.o $(CHECKED)/product.a
	@mkdir -p $(@D)
	$(call say,LD)$(CC) $(SANITIZE) -o $@ $^ -Wl,--as-needed -lcmocka -luring -linih -ljansson -lslirp -lfdt -lm

.PHONY: test-unit
test-unit: $(UNIT_TESTS)
	@SUITES=unit tests/run.sh $(BUILD) $^
