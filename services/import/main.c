/* Tells what kind of source it was given, and makes the image from it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/confine.h"
#include "contracts/image_label.h"
#include "services/import/import.h"
#include "services/import/syscalls.h"

/* Room for the largest windows that xz and zstd choose by themselves, and for millions of names. */
#define MAX_MEMORY_BYTES (2 * GIB)

static struct manifest manifest;

static int give_up_rights(struct error *err)
{
	blob_prepare();
	return confine(&(struct confinement){"tinyvm-import", &syscall_filter,
					     .limits = &(struct confine_limit){RLIMIT_DATA,
									       MAX_MEMORY_BYTES},
					     .limit_count = 1},
		       err);
}

static int create_work_file(const char *name, struct error *err)
{
	int fd = openat(IMPORT_WORK_FD, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	return fd < 0 ? error_sys(err, "cannot write the image") : fd;
}

static int import_directory(int dir_fd, struct error *err)
{
	if (!bundle_is_directory(dir_fd))
		return directory_unpack(dir_fd, err);
	bundle_use_directory(dir_fd);
	if (manifest_read(&manifest, err) < 0 || give_up_rights(err) < 0)
		return -1;
	return unpack_layers(&manifest, err);
}

/* A pipe can be read only once, so the first name decides. Returns 1 for a bundle. */
static int read_archive(int spool_fd, struct error *err)
{
	enum {
		UNKNOWN,
		TREE,
		BUNDLE
	} kind = UNKNOWN;
	struct archive_entry *entry;
	char name[PATH_MAX];
	int found;

	while ((found = blob_next(&entry, err)) > 0) {
		if (unpack_clean_name(archive_entry_pathname(entry), name, err) < 0)
			return -1;
		if (kind == UNKNOWN && *name)
			kind = bundle_starts_with(name) ? BUNDLE : TREE;
		if (kind == TREE && !strcmp(name, "oci-layout"))
			return error_set(
				err, EINVAL,
				"it has an OCI layout among other files; unpack it, and import the directory");
		if ((kind == BUNDLE ? bundle_add(name, entry, spool_fd, err)
				    : unpack_entry(entry, blob_read, false, err)) < 0)
			return -1;
	}
	if (!found && kind == UNKNOWN)
		return error_set(
			err, EINVAL,
			"it holds no files; make or copy it again, or if it is a disk image, run it as it is");
	return found < 0 ? -1 : kind == BUNDLE;
}

static int import_archive(int fd, const struct stat *info, struct error *err)
{
	bool seekable = S_ISREG(info->st_mode);
	struct blob_source source = {
		.piece = {fd, 0, seekable ? (uint64_t)info->st_size : TO_THE_END}};
	int spool_fd = create_work_file("spool", err);

	job.total_bytes = seekable ? source.piece.size_bytes : 0;
	if (spool_fd < 0 || give_up_rights(err) < 0 || blob_open(&source, err) < 0)
		return -1;
	int result = blob_close(read_archive(spool_fd, err), err);

	if (result <= 0)
		return result;
	if (rootfs_start(err) < 0 || manifest_read(&manifest, err) < 0)
		return -1;
	return unpack_layers(&manifest, err);
}

static int open_source(struct error *err)
{
	const char *reference = record_text(&job.request, "reference"),
		   *path = record_text(&job.request, "source");

	if (*reference) {
		record_add(&job.label, RECORD_TEXT, "source", reference);
		return programs_pull(reference, err);
	}
	/* An exported image keeps its label, so that says nothing of this machine's folders. */
	record_add(&job.label, RECORD_TEXT, "source", *basename(path) ? basename(path) : "-");
	int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY) : STDIN_FILENO;

	if (fd < 0 && errno == ENOENT) {
		error_set(err, ENOENT, "%s; check the path, or pull it if it is in a registry",
			  strerror(ENOENT));
		return error_for_command(
			err, "check the path, or use `tinyvm image pull` for a registry");
	}
	if (fd < 0)
		return error_set(err, errno, "%s; give a directory or an archive that you can read",
				 strerror(errno));
	return isatty(fd) ? error_set(err, EINVAL, "it is a terminal; pipe an archive in") : fd;
}

static int import(struct error *err)
{
	int source_fd = open_source(err);
	int image_fd = source_fd < 0 ? -1 : create_work_file(IMPORT_RESULT, err);
	struct stat info;

	if (image_fd < 0 || programs_format(image_fd, err) < 0 || ext4_open(image_fd, err) < 0 ||
	    rootfs_start(err) < 0)
		return -1;
	if (fstat(source_fd, &info) < 0 || fchmod(image_fd, 0400) < 0)
		return error_sys(err, "cannot begin");
	job.stage = IMPORT_UNPACKING;
	job.done_bytes = 0;
	if ((S_ISDIR(info.st_mode) ? import_directory(source_fd, err)
				   : import_archive(source_fd, &info, err)) < 0 ||
	    rootfs_finish(err) < 0 || ext4_close(err) < 0)
		return -1;
	return image_label_write(image_fd, job.disk_bytes, &job.label, err);
}

int main(void)
{
	struct error err;

	if (job_start(&err) < 0) {
		fprintf(stderr, "%s\n", err.text);
		return EXIT_FAILURE;
	}
	if (import(&err) == 0)
		err = (struct error){0};
	else if (!err.code)
		err.code = EIO;
	job_end(&err);
	return err.code ? EXIT_FAILURE : EXIT_SUCCESS;
}
