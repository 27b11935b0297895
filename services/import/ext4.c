/* Writes inodes, their blocks and their attributes with libext2fs. */
#include <ext2fs/ext2fs.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "services/import/import.h"

#define BLOCK EXT4_BLOCK_BYTES
#define ENTRIES_BYTES (BLOCK - sizeof(struct ext2_dir_entry_tail))

/* As programs_format asks for it. The rest is room for extended attributes. */
union inode {
	struct ext2_inode small;
	struct ext2_inode_large large;
	uint8_t bytes[256];
};

static ext2_filsys fs;
static int image_fd;
/* Allocation only moves forward, so that it never searches what is already full. */
static ext2_ino_t last_ino;
static blk64_t next_block;
/* The cache can write a block back, and fail, in a call that has no way to say so. */
static errcode_t write_failure;

static int check(errcode_t code, struct error *err)
{
	code = write_failure ? write_failure : code;
	if (code == EXT2_ET_BLOCK_ALLOC_FAIL || code == EXT2_ET_INODE_ALLOC_FAIL)
		return job_charge(&(uint64_t){0}, UINT64_MAX, err);
	if (code == EXT2_ET_SHORT_WRITE || code == ENOSPC || code == EDQUOT)
		return error_set(err, ENOSPC, "cannot write the image");
	if (code == EXT2_ET_EA_NO_SPACE)
		return error_set(err, E2BIG, "its extended attributes are over ext4's limit of 4K");
	return code ? error_set(err, EIO, "cannot write the image: %s", error_message(code)) : 0;
}

static errcode_t on_write_error(io_channel channel, unsigned long block, int count,
				const void *data, size_t size_bytes, int written, errcode_t code)
{
	(void)channel, (void)block, (void)count, (void)data, (void)size_bytes, (void)written;
	return write_failure = code;
}

static errcode_t load(ext2_ino_t ino, union inode *inode)
{
	return ext2fs_read_inode_full(fs, ino, &inode->small, sizeof(*inode));
}

static errcode_t store(ext2_ino_t ino, union inode *inode)
{
	return ext2fs_write_inode_full(fs, ino, &inode->small, sizeof(*inode));
}

static errcode_t free_blocks(ext2_ino_t ino, union inode *inode)
{
	errcode_t code = load(ino, inode);

	if (!code && inode->small.i_flags & EXT4_EXTENTS_FL)
		code = ext2fs_punch(fs, ino, &inode->small, NULL, 0, ~0ULL);
	return code ? code : ext2fs_free_ext_attr(fs, ino, &inode->large);
}

int ext4_unlink(uint32_t ino, struct error *err)
{
	union inode inode;

	if (check(load(ino, &inode), err) < 0)
		return -1;
	if (!S_ISDIR(inode.small.i_mode) && --inode.small.i_links_count)
		return check(store(ino, &inode), err);
	ext2fs_inode_alloc_stats2(fs, ino, -1, S_ISDIR(inode.small.i_mode));
	if (check(free_blocks(ino, &inode), err) < 0)
		return -1;
	return check(store(ino, &(union inode){.bytes = {0}}), err);
}

int ext4_link(uint32_t ino, struct error *err)
{
	union inode inode;

	if (check(load(ino, &inode), err) < 0)
		return -1;
	if (inode.small.i_links_count++ == EXT2_LINK_MAX)
		return error_set(err, EMLINK, "it is over ext4's limit of %d hard links",
				 EXT2_LINK_MAX);
	return check(store(ino, &inode), err);
}

int ext4_open(int fd, struct error *err)
{
	char number[16];

	initialize_ext2_error_table();
	image_fd = fd;
	snprintf(number, sizeof(number), "%d", fcntl(fd, F_DUPFD_CLOEXEC, 0));
	if (check(ext2fs_open(number, EXT2_FLAG_RW | EXT2_FLAG_64BITS, 0, 0, unixfd_io_manager,
			      &fs),
		  err) < 0 ||
	    check(ext2fs_read_bitmaps(fs), err) < 0)
		return -1;
	fs->io->write_error = on_write_error;
	last_ino = EXT2_FIRST_INODE(fs->super); /* lost+found */
	return ext4_unlink(last_ino, err);
}

static bool is_zero(const uint8_t *block)
{
	return !block[0] && !memcmp(block, block + 1, BLOCK - 1);
}

/* ext2fs_file_write would allocate, clear and write one block at a time. */
static errcode_t write_run(ext2_ino_t ino, blk64_t first, const uint8_t *data, size_t count)
{
	errcode_t code =
		ext2fs_fallocate(fs, EXT2_FALLOCATE_FORCE_INIT | EXT2_FALLOCATE_INIT_BEYOND_EOF,
				 ino, NULL, next_block, first, count);
	blk64_t start = 0;
	size_t begun = 0;

	for (size_t i = 0; !code && i <= count; i++) {
		blk64_t block = 0;

		if (i < count)
			code = ext2fs_bmap2(fs, ino, NULL, NULL, 0, first + i, NULL, &block);
		if (code || (i && block == start + i - begun))
			continue;
		if (i)
			code = io_channel_write_blk64(fs->io, start, (int)(i - begun),
						      data + begun * BLOCK);
		next_block = start + i - begun;
		start = block;
		begun = i;
	}
	return code;
}

int ext4_write(uint32_t ino, uint64_t offset, const uint8_t *data, size_t size_bytes,
	       struct error *err)
{
	for (size_t start = 0, end = 0; start < size_bytes; start = end += BLOCK) {
		while (end < size_bytes && !is_zero(data + end))
			end += BLOCK;
		if (end > start && check(write_run(ino, (offset + start) / BLOCK, data + start,
						   (end - start) / BLOCK),
					 err) < 0)
			return -1;
	}
	return 0;
}

/* The rest mean nothing to Linux or, like SELinux's labels, belong to the machine that built it. */
static bool is_kept(const char *attribute)
{
	static const char *const prefixes[] = {"user.", "trusted.", "security.",
					       "system.posix_acl_"};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (!strncmp(attribute, prefixes[i], strlen(prefixes[i])))
			return strcmp(attribute, "security.selinux") != 0 &&
			       strlen(attribute) <= NAME_MAX;
	}
	return false;
}

static errcode_t put_attributes(ext2_ino_t ino, struct archive_entry *entry)
{
	struct ext2_xattr_handle *handle;
	const char *name;
	const void *value;
	size_t size_bytes;

	if (!archive_entry_xattr_reset(entry))
		return 0;
	errcode_t code = ext2fs_xattrs_open(fs, ino, &handle);

	if (code)
		return code;
	while (!code && archive_entry_xattr_next(entry, &name, &value, &size_bytes) == ARCHIVE_OK) {
		if (is_kept(name))
			code = size_bytes > BLOCK
				       ? EXT2_ET_EA_NO_SPACE
				       : ext2fs_xattr_set(handle, name, value, size_bytes);
	}
	ext2fs_xattrs_close(&handle);
	return code;
}

static void describe(struct ext2_inode_large *inode, struct archive_entry *entry)
{
	/* ext4 has 32 signed bits of seconds, and two more above them. */
	int64_t seconds = MIN(MAX(archive_entry_mtime(entry), INT32_MIN), INT32_MAX + (3LL << 32));
	uint32_t extra = (uint32_t)((seconds - (int32_t)seconds) >> 32) |
			 (uint32_t)archive_entry_mtime_nsec(entry) << EXT4_EPOCH_BITS;

	inode->i_mode = (uint16_t)archive_entry_mode(entry);
	if (S_ISLNK(inode->i_mode))
		inode->i_mode = S_IFLNK | ACCESSPERMS;
	inode->i_uid = (uint16_t)archive_entry_uid(entry);
	inode->i_gid = (uint16_t)archive_entry_gid(entry);
	ext2fs_set_i_uid_high(*inode, (uint16_t)(archive_entry_uid(entry) >> 16));
	ext2fs_set_i_gid_high(*inode, (uint16_t)(archive_entry_gid(entry) >> 16));
	inode->i_links_count = 1;
	inode->i_extra_isize = sizeof(*inode) - EXT2_GOOD_OLD_INODE_SIZE;
	inode->i_atime = inode->i_ctime = inode->i_mtime = inode->i_crtime = (uint32_t)seconds;
	inode->i_atime_extra = inode->i_ctime_extra = inode->i_mtime_extra = extra;
	inode->i_crtime_extra = extra;
}

/* What i_block holds: a device's number, a short link, or the root of an extent tree. */
static errcode_t shape(ext2_ino_t ino, union inode *inode, struct archive_entry *entry,
		       const char *target)
{
	uint32_t major = (uint32_t)archive_entry_rdevmajor(entry),
		 minor = (uint32_t)archive_entry_rdevminor(entry);
	mode_t mode = inode->small.i_mode;
	uint64_t size_bytes = S_ISREG(mode) ? (uint64_t)archive_entry_size(entry) : strlen(target);
	ext2_extent_handle_t handle = NULL;
	errcode_t code = 0;

	inode->small.i_size = (uint32_t)size_bytes;
	inode->small.i_size_high = (uint32_t)(size_bytes >> 32);
	if (S_ISCHR(mode) || S_ISBLK(mode))
		inode->small.i_block[1] = (minor & 0xff) | (major & 0xfff) << 8 | minor >> 8 << 20;
	else if (S_ISLNK(mode) && size_bytes < sizeof(inode->small.i_block))
		memcpy(inode->small.i_block, target, size_bytes);
	else if (!S_ISFIFO(mode) && !S_ISSOCK(mode))
		code = ext2fs_extent_open2(fs, ino, &inode->small, &handle);
	ext2fs_extent_free(handle);
	return code;
}

static int entry_type(mode_t mode)
{
	static const mode_t types[] = {
		[EXT2_FT_REG_FILE] = S_IFREG, [EXT2_FT_DIR] = S_IFDIR,	[EXT2_FT_CHRDEV] = S_IFCHR,
		[EXT2_FT_BLKDEV] = S_IFBLK,   [EXT2_FT_FIFO] = S_IFIFO, [EXT2_FT_SOCK] = S_IFSOCK,
		[EXT2_FT_SYMLINK] = S_IFLNK};
	int type = ARRAY_SIZE(types) - 1;

	while (type && types[type] != (mode & S_IFMT))
		type--;
	return type;
}

int ext4_put(uint32_t *ino, struct archive_entry *entry, struct error *err)
{
	mode_t mode = archive_entry_mode(entry);
	const char *target = S_ISLNK(mode) ? archive_entry_symlink(entry) : "";
	union inode inode;

	if (!entry_type(mode) || !target || (S_ISLNK(mode) && !*target) ||
	    strlen(target) >= BLOCK || archive_entry_uid(entry) >= UINT32_MAX ||
	    archive_entry_gid(entry) >= UINT32_MAX)
		return error_set(err, EINVAL, "Linux has no file of this type, owner or target");
	if (check(*ino ? free_blocks(*ino, &inode)
		       : ext2fs_new_inode(fs, last_ino, 0, NULL, &last_ino),
		  err) < 0)
		return -1;
	if (!*ino)
		ext2fs_inode_alloc_stats2(fs, *ino = last_ino, +1, S_ISDIR(mode));
	memset(&inode, 0, sizeof(inode));
	describe(&inode.large, entry);
	if (check(shape(*ino, &inode, entry, target), err) < 0 ||
	    check(store(*ino, &inode), err) < 0 || check(put_attributes(*ino, entry), err) < 0)
		return -1;
	if (strlen(target) < sizeof(inode.small.i_block))
		return 0;
	char block[BLOCK] = {0};

	snprintf(block, sizeof(block), "%s", target);
	return ext4_write(*ino, 0, (uint8_t *)block, BLOCK, err);
}

struct listing {
	ext2_ino_t ino;
	uint32_t written_bytes, used_bytes;
	struct ext2_dir_entry *last;
	_Alignas(struct ext2_dir_entry) uint8_t block[BLOCK + sizeof(struct ext2_dir_entry)];
};

static int end_block(struct listing *listing, struct error *err)
{
	listing->last->rec_len += (uint16_t)(ENTRIES_BYTES - listing->used_bytes);
	ext2fs_initialize_dirent_tail(fs, EXT2_DIRENT_TAIL(listing->block, BLOCK));
	if (check(ext2fs_dir_block_csum_set(fs, listing->ino, (void *)listing->block), err) < 0 ||
	    ext4_write(listing->ino, listing->written_bytes, listing->block, BLOCK, err) < 0)
		return -1;
	*listing = (struct listing){listing->ino, .written_bytes = listing->written_bytes + BLOCK};
	return 0;
}

static int add_name(struct listing *listing, const char *name, const struct node *node,
		    struct error *err)
{
	uint8_t length = (uint8_t)strlen(name);
	unsigned size_bytes = EXT2_DIR_REC_LEN(length);

	if (listing->used_bytes + size_bytes > ENTRIES_BYTES && end_block(listing, err) < 0)
		return -1;
	struct ext2_dir_entry *entry = listing->last = (void *)&listing->block[listing->used_bytes];

	entry->inode = node->ino;
	entry->rec_len = (uint16_t)size_bytes;
	ext2fs_dirent_set_name_len(entry, length);
	ext2fs_dirent_set_file_type(entry, entry_type(node->type));
	memcpy(entry->name, name, length);
	listing->used_bytes += size_bytes;
	return 0;
}

int ext4_list(const struct node *directory, struct error *err)
{
	struct listing listing = {.ino = directory->ino};
	const struct node *child;
	union inode inode;
	size_t links = 2;

	if (add_name(&listing, ".", directory, err) < 0 ||
	    add_name(&listing, "..", directory->parent, err) < 0)
		return -1;
	for (child = LIST_FIRST(&directory->children); child; child = LIST_NEXT(child, siblings)) {
		if (add_name(&listing, child->name, child, err) < 0)
			return -1;
		links += S_ISDIR(child->type);
	}
	if (end_block(&listing, err) < 0 || check(load(directory->ino, &inode), err) < 0)
		return -1;
	inode.small.i_size = listing.written_bytes;
	inode.small.i_links_count = links > EXT2_LINK_MAX ? 1 : (uint16_t)links;
	return check(store(directory->ino, &inode), err);
}

/* What a later layer removed takes no room, and does not travel with an export. */
static void punch_free_blocks(void)
{
	blk64_t last = ext2fs_blocks_count(fs->super) - 1, start, end = 0;

	while (end <= last &&
	       !ext2fs_find_first_zero_block_bitmap2(fs->block_map, end, last, &start)) {
		if (ext2fs_find_first_set_block_bitmap2(fs->block_map, start, last, &end))
			end = last + 1;
		fallocate(image_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)(start * BLOCK), (off_t)((end - start) * BLOCK));
	}
}

int ext4_close(struct error *err)
{
	if (check(io_channel_set_options(fs->io, "cache=off"), err) < 0)
		return -1;
	punch_free_blocks();
	return check(ext2fs_close_free(&fs), err);
}
