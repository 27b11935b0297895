# The monitor. It is static, like the keeper and the command, because loading libraries takes time.

$(eval $(call program,$(LIBEXEC)/tinyvm-monitor, \
	$(wildcard vmm/*.c vmm/arch/$(ARCH)/*.c devices/*.c),-static-pie -luring))
$(eval $(call confined,vmm/main.c,vmm/syscalls.def))
