# tinyvm-broker, which applies the allow-list and holds the secrets.

BROKER_LIBS := -lssl -lcrypto -lhttp_parser

$(eval $(call program,$(LIBEXEC)/tinyvm-broker,$(wildcard services/broker/*.c),-pie $(BROKER_LIBS)))
$(eval $(call confined,services/broker/main.c,services/broker/syscalls.def))

$(BUILD)/tests/services/broker/%_test: private SANITIZE += -Wl,--no-as-needed $(BROKER_LIBS)
