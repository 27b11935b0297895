# tinyvm-net, the guest's way to the network.

$(eval $(call program,$(LIBEXEC)/tinyvm-net,$(wildcard services/net/*.c),-pie -lslirp))
$(eval $(call confined,services/net/main.c,services/net/syscalls.def))
$(eval $(call confined,services/net/resolv_reader.c,services/net/resolv_reader_syscalls.def))
$(eval $(call confined,services/net/allow_list_filter.c,services/net/allow_list_syscalls.def))
