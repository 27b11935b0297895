# `tinyvm bench`, a program of its own so that it adds nothing to the command's start-up.

$(eval $(call program,$(LIBEXEC)/tinyvm-bench,$(wildcard tools/bench/*.c),-pie -linih -ljansson -lcrypto -lm))
$(LIBEXEC)/tinyvm-bench: $(LIB)/libtinyvm.a
