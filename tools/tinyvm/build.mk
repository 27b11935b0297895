# The tinyvm command.

$(eval $(call program,$(BIN)/tinyvm,$(wildcard tools/tinyvm/*.c),$$(call static_if_possible,inih m)))
$(BIN)/tinyvm: $(OBJ)/sandbox.a
