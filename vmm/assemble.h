/* Builds the machine that the keeper describes. */
#pragma once

#include "devices/vsock.h"
#include "vmm/vm.h"

/* `fds` came with the config. Afterwards the machine needs only vcpus_start. */
int assemble(struct vm *vm, const struct monitor_config *config, const int *fds,
	     vsock_dial_fn *dial, struct monitor_ended *times, struct error *err);
