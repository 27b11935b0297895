/* Reads a directory of the host as if it were an archive. */
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "services/import/import.h"

static struct archive *disk;

static int fail(struct error *err)
{
	int cause = archive_errno(disk) > 0 ? archive_errno(disk) : EIO;

	return error_set(err, cause, "%s: %s; import it as its owner, or make a tarball of it",
			 archive_error_string(disk), strerror(cause));
}

static int read_content(void *data, size_t size_bytes, struct error *err)
{
	job.done_bytes += size_bytes;
	return unpack_read(disk, data, size_bytes) < 0 ? fail(err) : 0;
}

/* As attributes, which is how layers carry them. */
static void add_acls(struct archive_entry *entry)
{
	static const char *const names[] = {"system.posix_acl_access", "system.posix_acl_default"};
	static char value[XATTR_SIZE_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		ssize_t size_bytes =
			lgetxattr(archive_entry_pathname(entry), names[i], value, sizeof(value));

		if (size_bytes > 0)
			archive_entry_xattr_add_entry(entry, names[i], value, (size_t)size_bytes);
	}
}

static int unpack_one(struct archive_entry *entry, struct archive_entry_linkresolver *links,
		      struct error *err)
{
	struct archive_entry *unused;

	if (archive_entry_filetype(entry) == AE_IFSOCK)
		return 0;
	/* Without root, nobody can make a tree whose files are root's. */
	if (archive_entry_uid(entry) == geteuid())
		archive_entry_set_uid(entry, 0);
	if (archive_entry_gid(entry) == getegid())
		archive_entry_set_gid(entry, 0);
	add_acls(entry);
	archive_read_disk_descend(disk);
	archive_entry_linkify(links, &entry, &unused);
	return unpack_entry(entry, read_content, false, err);
}

int directory_unpack(int dir_fd, struct error *err)
{
	struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
	struct archive_entry *entry;
	int status;

	if (!links || !(disk = archive_read_disk_new()) || fchdir(dir_fd) < 0)
		return error_sys(err, "cannot read it");
	archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR);
	archive_read_disk_set_symlink_physical(disk);
	archive_read_disk_set_behavior(disk, ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS |
						     ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS);
	if (archive_read_disk_open(disk, ".") != ARCHIVE_OK)
		return fail(err);
	while ((status = archive_read_next_header(disk, &entry)) == ARCHIVE_OK) {
		if (unpack_one(entry, links, err) < 0)
			return -1;
	}
	return status == ARCHIVE_EOF ? 0 : fail(err);
}
