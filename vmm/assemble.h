/* Builds the machine that the keeper describes. */
#pragma once

#include "devices/vsock.h"
#include "vmm/vm.h"

/* `fds` came with the config. Afterwards it needs only any saved state, and vcpus_start. */
int assemble(struct vm *vm, const struct monitor_config *config, const int *fds,
	     vsock_dial_fn *dial, struct monitor_ended *facts, struct error *err);
