/*
 * Plays the guest's kernel to a file server over a scratch directory. That is the working
 * directory, and holds `share` (share 0), `readonly` (share 1) and a file `canary` outside both.
 * Calls return 0 or a negative errno value, and paths start at the share's number: "0/dir/file".
 */
#pragma once

#include <fcntl.h>
#include <linux/fuse.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "common/buf.h"
#include "services/fs/server.h"

struct fuse_client {
	struct fs_server *server;
	uint32_t uid, pid;
	size_t reply_bytes;
	union {
		struct {
			struct fuse_entry_out entry;
			struct fuse_open_out created;
		};
		struct fuse_attr_out attr;
		struct fuse_open_out open;
		char bytes[4096];
	} reply;
};

extern struct fuse_client fuse;

int fuse_setup(void **state);
int fuse_teardown(void **state);
#define FUSE_TEST(test) cmocka_unit_test_setup_teardown(test, fuse_setup, fuse_teardown)

/* Replaces the server with one that has these options too. They end with NULL. */
void fuse_restart(const char *option, ...);
/* Runs a shell command as the host would, and fails the test if it fails. */
void fuse_host(const char *command);

/* Either name may be NULL. */
int fuse_call(uint32_t opcode, uint64_t node, const void *in, size_t in_bytes, const char *name,
	      const char *second_name);
int fuse_lookup(const char *path);
/* The node of a path that must exist. */
uint64_t fuse_node(const char *path);
int fuse_getattr(uint64_t node);
int fuse_setattr(uint64_t node, struct fuse_setattr_in in);
int fuse_open(uint64_t node, int flags);
int fuse_release(uint64_t fh);
int fuse_read(uint64_t fh);
int fuse_write(uint64_t fh, int flags, const char *text);
int fuse_create(const char *path, int flags, mode_t mode);
/* A directory or, through mknod, anything else but a symbolic link. */
int fuse_make(const char *path, mode_t mode);
int fuse_symlink(const char *target, const char *path);
int fuse_link(const char *old_path, const char *path);
int fuse_rename(const char *from, const char *to, unsigned flags);
int fuse_remove(const char *path, uint32_t opcode);
/* Reads on in an open directory, and returns how many entries but . and .. it found. */
int fuse_count_entries(uint64_t node, uint64_t fh);
int fuse_list(const char *path);
