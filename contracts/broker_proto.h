/*
 * How the keeper and tinyvm-net talk to tinyvm-broker, which holds every rule and makes every
 * decision. A sandbox has a broker if it has an allow-list or a secret.
 *
 * With an allow-list, which may be empty:
 *
 *   tinyvm-broker [--allow RULE]... [--secret NAME@HOST,...]... [--ca FILE]...
 *   tinyvm-net --allow-list
 *
 * In `public` mode, where the broker carries only the names that have a secret:
 *
 *   tinyvm-broker --public --secret NAME@HOST,... [--secret ...]... [--ca FILE]...
 *   tinyvm-net --secrets
 *
 * Of its environment the broker needs only SSL_CERT_FILE, which replaces the host's CA bundle. It
 * exits when either of its sockets closes, and tinyvm-net fails if the broker goes first. So
 * closing the frame socket ends both, and the control socket ends after the last log line.
 */
#pragma once

#include "contracts/rule.h"

/* SOCK_SEQPACKET, to the keeper: see enum broker_message. */
#define BROKER_CONTROL_FD 3
/* SOCK_SEQPACKET, to tinyvm-net, which has the other end under the same number: see struct
 * broker_query. */
#define BROKER_NET_FD 4
/*
 * A pipe or stream socket, read to its end at the start, so the keeper need only pass it on. It
 * holds "NAME=VALUE" strings, each with its NUL: one for every secret, and one for each of
 * BROKER_PROXY_VARIABLES that is set. Other names are ignored. The caller can write them all and
 * close its end before it starts the keeper.
 */
#define BROKER_VALUES_FD 5
/*
 * A file of the sandbox's own, open for reading and writing: empty at first, a memfd if nothing is
 * kept. The broker makes it mode 0600 and keeps in it the CA, the seed of the placeholders and the
 * stand-in addresses, never a value. It only appends, so a copy taken at any time after the guest
 * was paused belongs with that guest's snapshot.
 */
#define BROKER_STATE_FD 6

#define BROKER_PROXY_VARIABLES \
	"https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"
/* An empty pipe takes this much without a reader. */
#define BROKER_VALUES_MAX_BYTES (64 * KIB)

#define BROKER_MESSAGE_MAX_BYTES 2048
#define BROKER_MAX_HINTS 32

/*
 * A control message is one of these bytes, then text without a NUL. Text from the broker is
 * printable UTF-8 with no line end, BROKER_CA's aside.
 *
 * At the start the broker sends BROKER_ENV for each secret, BROKER_CA if there is any secret, and
 * BROKER_OK; or BROKER_ERROR, and exits. Only the guest's command need wait for those.
 */
enum broker_message {
	BROKER_ALLOW = 'A', /* from the keeper: one more rule; answered by OK or ERROR, in order */
	BROKER_DENY = 'D',  /* likewise: one rule fewer */
	BROKER_OK = 'K',
	BROKER_ERROR = 'E', /* as error_encode writes it */
	BROKER_ENV = 'V',   /* NAME=PLACEHOLDER, for the environment of the guest's commands */
	BROKER_CA = 'C',    /* a certificate in PEM, for the guest to trust */
	/*
	 * "TIME VERDICT TARGET DETAIL", a line of the network log. Only DETAIL has spaces. Lines
	 * are rate-limited, and dropped while the socket is full; a later one counts them.
	 */
	BROKER_LOG = 'L',
	/*
	 * A rule that would have let a denied attempt through, for the summary at exit. It passes
	 * rule_parse(), has no wildcard, and is sent once. There are BROKER_MAX_HINTS at most.
	 */
	BROKER_HINT = 'H',
};

/* Stand-in addresses come from 198.18.0.0/15, which is never routed (RFC 2544). */
#define BROKER_STAND_IN_NETWORK UINT32_C(0xc6120000)
#define BROKER_STAND_IN_MASK UINT32_C(0xfffe0000)

enum broker_question {
	BROKER_LOOK_UP = 1, /* of `name`; if granted, `address` is its stand-in */
	BROKER_CONNECT,	    /* to `address` and `port`; if granted, a stream socket comes along */
	BROKER_DATAGRAM,    /* to `address` and `port`, which tinyvm-net refused; not answered */
};

enum broker_verdict {
	BROKER_REFUSED,
	BROKER_GRANTED,
	BROKER_NOT_MINE, /* with --public: ask the host's resolver */
};

/* tinyvm-net sends one, and gets it back with a verdict. Answers come in any order. */
struct broker_query {
	uint32_t tag; /* tinyvm-net's own */
	uint8_t question;
	uint8_t verdict;
	uint16_t port; /* in host order */
	struct in_addr address;
	char name[RULE_NAME_BYTES];
	uint16_t record_type; /* that the look-up asks for */
};
