/* Finds the files of an OCI layout, a `docker save` archive or a skopeo `dir` by their names. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "services/import/import.h"

#define MAX_MEMBERS 16384
#define MAX_LINKS 8
#define SHA256_DIGITS 64

struct member {
	char *name, *target; /* docker links a layer that it has saved already */
	struct piece piece;
};

static struct member members[MAX_MEMBERS];
static size_t member_count;
static int directory_fd = -1;

bool bundle_is_directory(int dir_fd)
{
	return !faccessat(dir_fd, "oci-layout", F_OK, 0) ||
	       (!faccessat(dir_fd, "manifest.json", F_OK, 0) &&
		(!faccessat(dir_fd, "version", F_OK, 0) ||
		 !faccessat(dir_fd, "repositories", F_OK, 0)));
}

bool bundle_starts_with(const char *name)
{
	static const char *const known[] = {"blobs",	     "index.json",   "oci-layout",
					    "manifest.json", "repositories", NULL};
	size_t length = strcspn(name, "/");

	for (const char *const *each = known; *each; each++) {
		if (strlen(*each) == length && !strncmp(name, *each, length))
			return true;
	}
	return digest_is_valid(name) || strspn(name, "0123456789abcdef") == SHA256_DIGITS;
}

void bundle_use_directory(int dir_fd)
{
	directory_fd = dir_fd;
}

static int spool(struct piece *piece, int spool_fd, struct error *err)
{
	static uint8_t chunk[256 * KIB];
	static uint64_t end;

	*piece = (struct piece){spool_fd, end, piece->size_bytes};
	if (job_charge(&end, piece->size_bytes, err) < 0)
		return -1;
	for (uint64_t at = piece->offset; at < end; at += sizeof(chunk)) {
		size_t step = MIN(sizeof(chunk), end - at);

		if (blob_read(chunk, step, err) < 0)
			return -1;
		if (io_pwrite_all(spool_fd, chunk, step, at) < 0)
			return error_sys(err, "cannot keep a copy of its layers");
	}
	return 0;
}

int bundle_add(const char *name, struct archive_entry *entry, int spool_fd, struct error *err)
{
	const char *hard = archive_entry_hardlink(entry), *soft = archive_entry_symlink(entry);
	struct member *member = &members[member_count];
	char target[PATH_MAX];
	AUTO_BUF struct buf joined = {0};

	if (member_count == MAX_MEMBERS)
		return error_set(err, EFBIG, "it has over %d files; save fewer images in it",
				 MAX_MEMBERS);
	if (hard || soft) {
		buf_printf(&joined, "%s/../%s", hard ? "-" : name, hard ? hard : soft);
		if (unpack_clean_name((const char *)buf_data(&joined), target, err) < 0)
			return -1;
		member->target = strdup(target);
	} else if (archive_entry_filetype(entry) != AE_IFREG) {
		return 0;
	} else if (!blob_locate(entry, &member->piece) &&
		   spool(&member->piece, spool_fd, err) < 0) {
		return -1;
	}
	if (!(member->name = strdup(name)) || ((hard || soft) && !member->target))
		return error_set(err, ENOMEM, "out of memory");
	member_count++;
	return 0;
}

static int find_member(const char *name, struct piece *piece)
{
	for (int links = 0; links < MAX_LINKS; links++) {
		size_t i = member_count;

		while (i && strcmp(members[i - 1].name, name) != 0)
			i--;
		if (!i)
			break;
		*piece = members[i - 1].piece;
		if (!(name = members[i - 1].target))
			return 0;
	}
	errno = ENOENT;
	return -1;
}

static int find_file(const char *name, struct piece *piece)
{
	AUTO_CLOSE int fd =
		openat(directory_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat info;

	if (fd < 0 || fstat(fd, &info) < 0)
		return -1;
	errno = ENOENT;
	if (!S_ISREG(info.st_mode))
		return -1;
	*piece = (struct piece){take_fd(&fd), 0, (uint64_t)info.st_size};
	return 0;
}

int bundle_find(const char *name, struct piece *piece, struct error *err)
{
	char clean[PATH_MAX];

	if (unpack_clean_name(name, clean, err) < 0)
		return -1;
	if ((directory_fd < 0 ? find_member(clean, piece) : find_file(clean, piece)) == 0)
		return 0;
	if (errno == ENOENT)
		return error_set(err, ENOENT, "it lacks the file %.200s; fetch or save it again",
				 clean);
	return error_sys(err, "cannot open its %.200s", clean);
}
