/* A 16550A UART, with both directions on one stream socket. */
#pragma once

#include "devices/device.h"

#define SERIAL_REGISTER_COUNT 8

/* The socket stays the caller's. */
struct device *serial_create(const struct device_host *host, int socket_fd, struct error *err);

/* Waits until the socket has taken the guest's last words. */
void serial_drain(struct device *device);
