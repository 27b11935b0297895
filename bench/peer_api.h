/* One connection to another monitor's control socket: QEMU's QMP, or Firecracker's HTTP API. */
#pragma once

#include "common/error.h"

int peer_connect(const char *path, struct error *err);
/* Each returns once the monitor has carried out the request. */
int peer_ask_qemu(const char *request, struct error *err);
/* `target` is a method and a path. */
int peer_ask_firecracker(const char *target, const char *body, struct error *err);
int peer_pause_firecracker(bool paused, struct error *err);
