/*
 * The refusals of the control socket's public verbs, each behind "ERR ". Released clients compare
 * whole lines, so these never change and carry no code. The library gives each its code.
 */
#pragma once

#define REFUSAL_PAUSED "the sandbox is paused"
#define REFUSAL_STOPPING "the sandbox is stopping"
#define REFUSAL_NO_LISTENER "nothing in the guest listens on that port"
#define REFUSAL_TOO_MANY "the guest has too many connections open"
#define REFUSAL_NO_DRIVER "the guest has not started its vsock driver"
#define REFUSAL_UNKNOWN_VERB "expected a line with CONNECT <port>, PAUSE, RESUME or STATUS"
