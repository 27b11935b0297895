/*
 * tinyvm-import turns archives into an ext4 image, and this is the map of its files. Entries go
 * straight into the file system, so no name from an archive is ever a path on the host.
 * The process makes one image, and leaves it to its exit to free what lasts as long.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <sys/queue.h>

#include "common/record.h"
#include "contracts/import_proto.h"

#ifdef __aarch64__
#define OCI_ARCHITECTURE "arm64"
#else
#define OCI_ARCHITECTURE "amd64"
#endif
#define DIGEST_TEXT_BYTES 136 /* "sha512:" and its digits */
#define TO_THE_END UINT64_MAX

/* A stretch of an open file; or, TO_THE_END, whatever read(2) gives. */
struct piece {
	int fd;
	uint64_t offset, size_bytes;
};

/* job.c: what was asked for, and how far it has got. */

extern struct job {
	struct record request, label;
	uint64_t disk_bytes;
	_Atomic enum import_stage stage;
	_Atomic uint64_t done_bytes, total_bytes;
} job;

int job_start(struct error *err);
void job_end(const struct error *err);
/* Adds to a count of bytes, and fails once that is more than the disk holds. */
int job_charge(uint64_t *count, uint64_t size_bytes, struct error *err);

/* credentials.c */

typedef int credentials_run_fn(const char *const *argv, const char *package, struct buf *output,
			       struct error *err);

/* If Docker's store has a login for the reference, points skopeo to a file of it, open on *fd. */
int credentials_offer(const char *reference, credentials_run_fn *run, int *fd, struct error *err);

/* programs.c */
int programs_format(int image_fd, struct error *err);
/* Returns a directory in skopeo's `dir` format. */
int programs_pull(const char *reference, struct error *err);

/* blob.c: a tar archive, decompressed and checked as it is read. One is open at a time. */

struct blob_source {
	struct piece piece;
	char digest[DIGEST_TEXT_BYTES];	 /* of the stored bytes, or empty */
	char diff_id[DIGEST_TEXT_BYTES]; /* of the decompressed ones, or empty */
};

void blob_prepare(void);
int blob_open(const struct blob_source *source, struct error *err);
/* 1 and the entry, or 0 after the last. */
int blob_next(struct archive_entry **entry, struct error *err);
/* The next bytes of the entry's content, all of them. */
int blob_read(void *data, size_t size_bytes, struct error *err);
/* Where that content lies in the source's file, if it is stored as it is. */
bool blob_locate(struct archive_entry *entry, struct piece *piece);
/* Takes the result so far and returns the final one. A wrong digest replaces any other error. */
int blob_close(int result, struct error *err);

/* digest.c */

struct digest;

bool digest_is_valid(const char *text);
/* `expected` is valid, and names the algorithm. NULL if there is no memory. */
struct digest *digest_begin(const char *expected);
/* Does nothing to NULL. */
void digest_add(struct digest *digest, const void *data, size_t size_bytes);
/* Frees it, and fails unless it is as expected. NULL passes. */
int digest_end(struct digest *digest, struct error *err);
void digest_sha256(const void *data, size_t size_bytes, char text[DIGEST_TEXT_BYTES]);

/* bundle.c: the files of a container image, in a directory or in an archive. */

/* Whether a directory is one, and whether an archive that starts with this name is. */
bool bundle_is_directory(int dir_fd);
bool bundle_starts_with(const char *name);
void bundle_use_directory(int dir_fd);
/* Takes the blob's current entry. What cannot be read in place is copied to spool_fd. */
int bundle_add(const char *name, struct archive_entry *entry, int spool_fd, struct error *err);
int bundle_find(const char *name, struct piece *piece, struct error *err);

/* manifest.c */

#define MAX_LAYERS 256

struct manifest {
	struct blob_source layers[MAX_LAYERS];
	size_t layer_count;
};

/* Finds the bundle's image for this machine, and adds its digest and defaults to the label. */
int manifest_read(struct manifest *manifest, struct error *err);
/* Fails unless the image whose configuration this is can run here. */
int manifest_check_config(const struct buf *config, struct error *err);

/* unpack.c: applies entries to the tree. */

typedef int content_fn(void *data, size_t size_bytes, struct error *err);

/* With no "." or "..", and no slash at either end. Fails if it climbs out of the root. */
int unpack_clean_name(const char *name, char clean[PATH_MAX], struct error *err);
/* Whiteouts count only in a layer. */
int unpack_entry(struct archive_entry *entry, content_fn *content, bool in_layer,
		 struct error *err);
int unpack_layers(const struct manifest *manifest, struct error *err);
/* As archive_read_data, but it fills the buffer: a hole at a file's end reads as nothing. */
int unpack_read(struct archive *archive, void *data, size_t size_bytes);

/* directory.c */
int directory_unpack(int dir_fd, struct error *err);

/* rootfs.c: the names, which stay in memory until the last layer is done. */

struct node {
	struct node *parent;
	const char *name, *target; /* of a symbolic link */
	LIST_HEAD(, node) children;
	LIST_ENTRY(node) siblings;
	uint32_t ino;
	uint16_t type;	/* S_IF* */
	uint16_t layer; /* the last to touch it or anything beneath it */
};

/* Also takes back an entry for the root itself. */
int rootfs_start(struct error *err);
void rootfs_next_layer(void);
/*
 * The directory at a path, following links as if the tree were the root. With `create` it makes
 * what is missing; without, it gives ENOENT.
 */
struct node *rootfs_directory(const char *path, bool create, struct error *err);
struct node *rootfs_child(struct node *parent, const char *name);
/* Replaces what has that name, except that a directory keeps its children. "" is the root. */
struct node *rootfs_put(struct node *parent, const char *name, struct archive_entry *entry,
			struct error *err);
int rootfs_link(struct node *parent, const char *name, const struct node *original,
		struct error *err);
/* Removes what lower layers put beneath a node, and with `itself` the node if it is theirs too. */
int rootfs_hide(struct node *top, bool itself, struct error *err);
int rootfs_finish(struct error *err);

/* ext4.c: inodes and blocks. */

#define EXT4_ROOT 2
#define EXT4_BLOCK_BYTES 4096

/* Takes what mke2fs made, and empties it. */
int ext4_open(int fd, struct error *err);
/* Makes an inode with one link; or, given a directory's, replaces its attributes. */
int ext4_put(uint32_t *ino, struct archive_entry *entry, struct error *err);
/* Whole blocks, each once and in order. Those of zeros become holes. */
int ext4_write(uint32_t ino, uint64_t offset, const uint8_t *data, size_t size_bytes,
	       struct error *err);
int ext4_link(uint32_t ino, struct error *err);
/* Frees the inode with its last link. */
int ext4_unlink(uint32_t ino, struct error *err);
int ext4_list(const struct node *directory, struct error *err);
int ext4_close(struct error *err);
