/*
 * The virtual network between a guest and tinyvm-net, as init, the keeper and tinyvm-net know it.
 *
 * Frames cross a SOCK_SEQPACKET socket, one a message, each behind a struct virtio_net_hdr_v1,
 * exactly as they cross a TAP device.
 */
#pragma once

#define GUEST_NET_ADDRESS "10.0.2.15"
#define GUEST_NET_PREFIX_BITS 24
#define GUEST_NET_GATEWAY "10.0.2.2"
#define GUEST_NET_DNS "10.0.2.3"
/* Nothing but memory lies between the two ends, so large frames only save work. */
#define GUEST_NET_MTU 65520

/* The descriptor on which tinyvm-net finds the socket. It exits when the other end closes. */
#define GUEST_NET_FRAME_FD 3
/* With --probe=PORT, which excludes a broker, it writes here when that port of the guest accepts.
 */
#define GUEST_NET_PROBE_FD 4
#define GUEST_NET_PROBE_OPTION "--probe="
