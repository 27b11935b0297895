/*
 * A disk whose image is an ordinary file and whose layer is on tmpfs, since io_uring's engine
 * treats the two apart. Tests use only a window at its end, which straddles two blocks of the
 * bitmap and ends in part of a block.
 */
#pragma once

#include "devices/disk.h"
#include "tests/devices/fake_io.h"

#define SECTOR ((size_t)512)
#define BLOCK ((size_t)LAYER_BLOCK_BYTES)
#define WINDOW_START (8 * BLOCK * BLOCK - 6 * BLOCK)
#define WINDOW_BYTES (12 * BLOCK + 3 * SECTOR)
#define WINDOW_SECTORS (WINDOW_BYTES / SECTOR)

enum rig_engine {
	RIG_FAKE,
	RIG_THREAD,
	RIG_URING
};
enum rig_mode {
	RIG_LAYER,
	RIG_THROWAWAY,
	RIG_IN_PLACE
};

struct rig {
	struct loop loop;
	int files[HOSTIO_MAX_FILES];
	struct disk_config config;
	struct disk disk;
	uint8_t image[WINDOW_BYTES]; /* as it was made */
};

struct rig_job {
	struct disk_request request;
	struct iovec parts[4];
	bool running;
	int failure;
};

extern struct rig rig;

/* Makes new files, with random bytes in the image's window. */
void rig_create(enum rig_mode mode);
void rig_destroy(void);
/* Skips the test where the host refuses io_uring. */
struct hostio *rig_engine(enum rig_engine engine, struct loop *loop);
/* Opens the disk, dropping any that was open without a flush. */
int rig_open(enum rig_engine engine);

/* The offset is in the window. The bytes are scattered over a random number of parts. */
void rig_submit(struct rig_job *job, unsigned kind, size_t offset, void *bytes, size_t size_bytes);
/* Runs a request to its end, and returns its failure. */
int rig_do(unsigned kind, size_t offset, void *bytes, size_t size_bytes);
void rig_expect_window(const uint8_t *expected);
