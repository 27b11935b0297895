# The tinyvm command. Like any embedder, it has only the library's public symbols.

$(eval $(call program,$(BIN)/tinyvm,$(wildcard tools/tinyvm/*.c),$$(call static_if_possible,inih jansson m)))
$(BIN)/tinyvm: $(LIB)/libtinyvm.a
