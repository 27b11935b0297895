# `tinyvm mcp`, a program of its own so that it adds nothing to the command's start-up.

$(eval $(call program,$(LIBEXEC)/tinyvm-mcp,$(wildcard tools/mcp/*.c),-pie -linih -ljansson -pthread))
$(LIBEXEC)/tinyvm-mcp: $(LIB)/libtinyvm.a
