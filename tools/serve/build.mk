# `tinyvm serve`, a program of its own so that it adds nothing to the command's start-up.

$(eval $(call program,$(LIBEXEC)/tinyvm-serve,$(wildcard tools/serve/*.c tools/serve/web/*.c),-pie -linih -ljansson \
	-lmicrohttpd -lhttp_parser -lwslay -lcrypto -lz -pthread))
$(LIBEXEC)/tinyvm-serve: $(LIB)/libtinyvm.a

PRODUCTS += $(SHARE)/tinyvm-serve.service
$(SHARE)/tinyvm-serve.service: tools/serve/tinyvm-serve.service
	$(call say,CP)install -D -m 644 $< $@
