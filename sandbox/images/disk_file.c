/* Checks images. A header is read only to refuse a file, never to choose how to use it. */
#include "sandbox/images/disk_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "common/buf.h"
#include "common/layer.h"

#define HEAD_BYTES 2048
/* The ext4 superblock's fields, from the start of the disk. */
#define EXT4_BLOCKS_LOW 0x404
#define EXT4_LOG_BLOCK_SIZE 0x418
#define EXT4_MAGIC_AT 0x438
#define EXT4_INCOMPAT 0x460
#define EXT4_BLOCKS_HIGH 0x550
#define EXT4_INCOMPAT_64BIT 0x80

#define CONVERT "convert it with: qemu-img convert -O raw IN OUT"
#define IMPORT "import it as an image"
#define DECOMPRESS "decompress it first, or if it is an archive "
#define IMPORT_COMMAND "make an image with: tinyvm image import SOURCE NAME"

static const struct signature {
	size_t offset, size_bytes;
	const char *bytes, *what, *way_out;
	bool ends_in_import;
} signatures[] = {
	{0, 4, "QFI\xfb", "a qcow2 file", CONVERT, false},
	{0, 4, "KDMV", "a VMDK file", CONVERT, false},
	{0, 8, "vhdxfile", "a VHDX file", CONVERT, false},
	{257, 5, "ustar", "a tar archive", "", true},
	{0, 2, "\x1f\x8b", "compressed with gzip", DECOMPRESS, true},
	{0, 6,
	 "\xfd"
	 "7zXZ",
	 "compressed with xz", DECOMPRESS, true},
	{0, 4, "\x28\xb5\x2f\xfd", "compressed with zstd", DECOMPRESS, true},
	{0, 4, "hsqs", "a SquashFS image", "unpack it, then ", true},
	{0, 4,
	 "\x7f"
	 "ELF",
	 "a program or a kernel", "a kernel goes after --kernel", false},
	{0x202, 4, "HdrS", "a kernel", "a kernel goes after --kernel", false},
	{0x38, 4, "ARM\x64", "a kernel", "a kernel goes after --kernel", false},
	{510, 2, "\x55\xaa", "a partitioned disk",
	 "cut out its ext4 partition with dd, at the start that `fdisk -l` shows", false},
};

/* Ends the error, which says what is wrong, with the advice to import. Returns -1. */
static int advise_import(struct error *err, const char *first_step)
{
	error_set(err, err->code, "%s; %s" IMPORT, err->text, first_step);
	return error_for_command(err, "%s" IMPORT_COMMAND, first_step);
}

int image_open_file(const char *what, const char *path, bool writable, struct error *err)
{
	AUTO_CLOSE int fd =
		open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat info;

	if (fd < 0 && errno == ENOENT)
		return error_set(err, ENOENT, "%s %s does not exist; check the path", what, path);
	if (fd < 0 && writable && errno != EISDIR)
		return error_set(err, errno,
				 "cannot open %s %s: %s; add :ro if the guest need not write it",
				 what, path, strerror(errno));
	if (fd < 0 || fstat(fd, &info) < 0 || fcntl(fd, F_SETFL, 0) < 0)
		return error_sys(err, "cannot open %s %s", what, path);
	if (S_ISDIR(info.st_mode) && strcmp(what, "image") != 0)
		return error_set(err, EISDIR, "%s %s is a directory; give a file", what, path);
	if (S_ISDIR(info.st_mode)) {
		error_set(err, EISDIR, "%s %s is a directory", what, path);
		return advise_import(err, "give a file, or ");
	}
	if (!S_ISREG(info.st_mode) && !S_ISBLK(info.st_mode))
		return error_set(err, EINVAL, "%s %s is a pipe or a device; give a file", what,
				 path);
	return take_fd(&fd);
}

int image_open_disk(const char *what, const char *path, bool writable, uint64_t *size_bytes,
		    struct error *err)
{
	AUTO_CLOSE int fd = image_open_file(what, path, writable, err);
	struct flock whole = {.l_type = writable ? F_WRLCK : F_RDLCK};

	if (fd < 0)
		return -1;
	if (fcntl(fd, F_OFD_SETLK, &whole) < 0 && (errno == EAGAIN || errno == EACCES))
		return error_set(err, EBUSY,
				 "%s %s is in use, and only readers can share a disk; %s", what,
				 path, "stop the other sandbox, or use a copy");
	off_t end = lseek(fd, 0, SEEK_END);

	/* A root image that has anything in it is told for what it is by image_check_root. */
	if (end < (strcmp(what, "image") ? IMAGE_SECTOR_BYTES : 1))
		return error_set(err, EINVAL, "%s %s is %s; make or copy it again", what, path,
				 end > 0 ? "too short to be a disk" : "empty");
	if ((uint64_t)end > LAYER_MAX_DISK_BYTES)
		return error_set(err, EFBIG, "%s %s is larger than the limit of 16 TiB", what,
				 path);
	*size_bytes = (uint64_t)end / IMAGE_SECTOR_BYTES * IMAGE_SECTOR_BYTES;
	return take_fd(&fd);
}

void image_unlock(int fd)
{
	fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
}

static uint32_t field(const uint8_t *head, size_t offset)
{
	return reader_u32(&(struct reader){.data = head + offset, .size_bytes = sizeof(uint32_t)});
}

int image_check_root(int fd, const char *path, uint64_t size_bytes, struct error *err)
{
	uint8_t head[HEAD_BYTES] = {0};

	if (pread(fd, head, sizeof(head), 0) < 0)
		return error_sys(err, "cannot read image %s", path);
	if ((field(head, EXT4_MAGIC_AT) & 0xffff) == 0xef53) {
		bool wide = field(head, EXT4_INCOMPAT) & EXT4_INCOMPAT_64BIT;
		uint64_t blocks = field(head, EXT4_BLOCKS_LOW) |
				  (wide ? (uint64_t)field(head, EXT4_BLOCKS_HIGH) << 32 : 0);
		uint64_t block_bytes = KIB << MIN(field(head, EXT4_LOG_BLOCK_SIZE), 6);

		if (blocks <= size_bytes / block_bytes)
			return 0;
		return error_set(err, EINVAL,
				 "image %s is truncated: it has %" PRIu64 " of its %" PRIu64
				 " blocks; make or copy it again",
				 path, size_bytes / block_bytes, blocks);
	}
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++) {
		const struct signature *known = &signatures[i];

		if (memcmp(head + known->offset, known->bytes, known->size_bytes) != 0)
			continue;
		error_set(err, EINVAL, "image %s is %s, not a raw ext4 file system", path,
			  known->what);
		return known->ends_in_import
			       ? advise_import(err, known->way_out)
			       : error_set(err, EINVAL, "%s; %s", err->text, known->way_out);
	}
	error_set(err, EINVAL, "image %s holds no ext4 file system", path);
	return advise_import(err, "");
}
