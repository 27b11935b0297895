/* Makes libslirp use a socket that is already connected, in place of one of its own. */
#pragma once

/*
 * Until socket_loan_end(), the next socket() in this process moves *fd out and returns it, and
 * connect() on that succeeds at once. If nothing takes it, it stays the caller's.
 */
void socket_loan_begin(int *fd);
void socket_loan_end(void);
