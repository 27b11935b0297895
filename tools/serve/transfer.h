/* A guest's file as a socket. The library's call blocks, so it runs in a thread. */
#pragma once

#include <pthread.h>

#include "tools/serve/serve.h"

struct transfer {
	int fd;	    /* our end */
	char *path; /* NULL unless it has begun */

	/* transfer.c's. */
	tinyvm *vm;
	const tinyvm_config *config;
	bool writes;
	int thread_fd;
	pthread_t thread;
	struct error failure;
};

/* The account must outlast it. */
int transfer_begin(struct transfer *transfer, struct request *request, struct account *account,
		   const char *path, bool writes, struct error *err);
/* Closes our end, and says whether the call has succeeded. It does nothing if none has begun. */
int transfer_end(struct transfer *transfer, struct error *err);
