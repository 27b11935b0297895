/* Whole reads and writes, and messages that carry descriptors. Failures return -1 and set errno. */
#pragma once

#include "common/buf.h"

#define IO_MAX_FDS 32

/* Waits where fd is non-blocking. */
int io_write_all(int fd, const void *data, size_t size_bytes);
/* The same for a socket, without SIGPIPE. */
int io_send_all(int socket_fd, const void *data, size_t size_bytes);
int io_pwrite_all(int fd, const void *data, size_t size_bytes, uint64_t offset);
/* Fails with ENODATA if the file ends early. */
int io_pread_all(int fd, void *data, size_t size_bytes, uint64_t offset);
/* Writes part of a file at the position of `to_fd`. Returns how much, which is less at its end. */
int64_t io_copy(int to_fd, int from_fd, uint64_t offset, uint64_t size_bytes);

/* Appends a file to `out`, with a NUL that the size does not count. EFBIG past max_bytes. */
int io_read_file(int dir_fd, const char *path, size_t max_bytes, struct buf *out);

/* Waits for poll(2) events until a now_ns() deadline (0: none). ETIMEDOUT after it. */
int io_wait(int fd, short events, uint64_t deadline_ns);
int io_set_nonblocking(int fd);

/* Sends one message on a SOCK_SEQPACKET socket. The descriptors stay the caller's. */
int io_send_message(int socket_fd, const void *data, size_t size_bytes, const int *fds,
		    size_t fd_count);
/*
 * Receives one, and returns its size, or 0 at the end. *fd_count is the room in fds on entry and
 * the number received on return; they are close-on-exec and the caller's.
 */
ssize_t io_receive_message(int socket_fd, void *data, size_t size_bytes, int *fds, size_t *fd_count,
			   int flags);
