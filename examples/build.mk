# The examples, built as an embedder would build them: against the header and the shared library.

EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
PRODUCTS += $(EXAMPLES)

$(EXAMPLES): $(BUILD)/%: %.c $(LIB)/libtinyvm.so $(BUILD)/include/tinyvm.h
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(WARNINGS) -I$(BUILD)/include $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< \
		-L$(LIB) -ltinyvm -Wl,-rpath,'$$ORIGIN/../lib'
