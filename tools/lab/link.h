/*
 * The link between the relay, on the real machine, and the agent, in the lab: messages and the
 * three standard streams over one virtio-serial port. Each stream has its own window, so a reader
 * that stalls holds up neither the other streams nor signals.
 */
#pragma once

#include "common/buf.h"

#define LINK_STREAMS 3
#define LAB_EXIT_FAILURE 125

/* A frame is a u8 type, a u32 value, a u32 size and that many bytes. */
enum link_type {
	/* The link handles these itself. The value is the stream's number. */
	LINK_DATA,   /* no bytes: the stream has ended */
	LINK_CREDIT, /* a u32 count of bytes that were written out */
	LINK_REFUSE, /* the stream has no reader any more */
	/* From the relay. */
	LINK_JOB,    /* see job.h */
	LINK_SIGNAL, /* the value is its number */
	LINK_RESIZE, /* a struct winsize */
	LINK_PING,
	/* From the agent. */
	LINK_ALIVE, /* once at the start, then in answer to each ping and signal */
	LINK_EXIT,  /* the value is the exit status; all output and files are written */
};

struct link_stream {
	int fd;		  /* -1 before the stream is attached and after it ends */
	bool is_source;	  /* this side reads fd; otherwise it writes it */
	bool ended;	  /* a sink has been sent all its bytes */
	int write_errno;  /* why a sink stopped early */
	size_t in_flight; /* bytes of a source that the other side has yet to write out */
	struct buf queue; /* bytes that a sink has yet to write out */
};

struct link {
	int fd;
	struct buf in, out;
	struct link_stream streams[LINK_STREAMS];
	void (*received)(void *context, enum link_type type, uint32_t value, struct reader *bytes);
	void *context;
};

/* fd must be non-blocking. Set `received` and `context` afterwards. */
void link_init(struct link *link, int fd);
/* The link owns fd, which may be a blocking one that other processes share. */
void link_attach(struct link *link, int stream, int fd, bool is_source);
void link_send(struct link *link, enum link_type type, uint32_t value, const void *data,
	       size_t size_bytes);
/* Waits for work, wake_fd or the timeout (-1: none), and does the work. -1 if the link broke. */
int link_run_once(struct link *link, int wake_fd, int timeout_ms);
