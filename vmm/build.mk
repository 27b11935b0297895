# The monitor. It is static, like the keeper and the command, because loading libraries takes time.

MONITOR_LIBS_arm64 := fdt

$(eval $(call program,$(LIBEXEC)/tinyvm-monitor, \
	$(wildcard vmm/*.c vmm/arch/$(ARCH)/*.c devices/*.c), \
	$$(call static_if_possible,uring $(MONITOR_LIBS_$(ARCH)))))
$(eval $(call confined,vmm/main.c,vmm/syscalls.def))
$(eval $(call confined,vmm/restore_filter.c,vmm/restore_syscalls.def))
