/* Finds, lists, describes and deletes the images that have names. */
#include "sandbox/images/image_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "contracts/image_label.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/settings/answer.h"
#include "sandbox/settings/install.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define SHIPPED "busybox"

int image_store_name(const char *name, char stored[IMAGE_NAME_MAX_BYTES + 1], struct error *err)
{
	const char *tag = name + strspn(name, WORD);
	size_t tag_length = *tag == ':' ? strspn(tag + 1, WORD ".") : 0;

	if (tag == name || *name == '-' || (*tag && (!tag_length || tag[1 + tag_length])) ||
	    strlen(name) > IMAGE_NAME_MAX_BYTES)
		return error_set(err, EINVAL,
				 "'%.200s' cannot name an image; use letters, digits, '_' and '-', "
				 "and then perhaps a tag, as in node:22.1",
				 name);
	snprintf(stored, IMAGE_NAME_MAX_BYTES + 1, "%.*s",
		 strcmp(tag, ":latest") ? IMAGE_NAME_MAX_BYTES : (int)(tag - name), name);
	return 0;
}

static bool is_at(char path[PATH_MAX], const char *top, const char *folder, const char *name,
		  const char *suffix)
{
	return snprintf(path, PATH_MAX, "%s/%s/%s%s", top, folder, name, suffix) < PATH_MAX &&
	       access(path, F_OK) == 0;
}

/* Returns 1 for a stored image, which is never written, and 0 for a shipped one or a file. */
static int find(const struct store *store, const char *prefix, const char *image,
		char path[PATH_MAX], struct error *err)
{
	char name[IMAGE_NAME_MAX_BYTES + 1];

	if (!image_is_name(image)) {
		snprintf(path, PATH_MAX, "%s", image);
		return 0;
	}
	bool valid = image_store_name(image, name, err) == 0;

	if (valid && is_at(path, store->home, STORE_IMAGES, name, ""))
		return 1;
	if (valid && is_at(path, prefix, "share/tinyvm/images", name, ".img"))
		return 0;
	error_set(err, ENOENT,
		  "there is no image named '%.200s'; try " SHIPPED
		  ", pull it, or write ./%.200s for a file",
		  image, image);
	return error_for_command(err, "try " SHIPPED ", `tinyvm image pull %s`, or ./%s for a file",
				 image, image);
}

int image_store_open(const struct store *store, const char *prefix, const char *image,
		     uint64_t *size_bytes, struct record *label, struct error *err)
{
	char path[PATH_MAX];

	if (find(store, prefix, image, path, err) < 0)
		return -1;
	AUTO_CLOSE int fd = image_open_disk("image", path, false, size_bytes, err);

	record_clear(label);
	return fd < 0 || image_label_read(fd, path, size_bytes, label, err) < 0 ? -1 : take_fd(&fd);
}

bool image_store_link(const struct store *store, int image_fd, int dir_fd)
{
	char own[32], target[PATH_MAX] = "", path[PATH_MAX];
	struct stat opened, stored;

	snprintf(own, sizeof(own), "/proc/self/fd/%d", image_fd);
	/* By way of the descriptor, since an import may give the name to another file just now. */
	return readlink(own, target, sizeof(target) - 1) > 0 &&
	       is_at(path, store->home, STORE_IMAGES, basename(target), "") &&
	       lstat(path, &stored) == 0 && fstat(image_fd, &opened) == 0 &&
	       stored.st_dev == opened.st_dev && stored.st_ino == opened.st_ino &&
	       linkat(AT_FDCWD, own, dir_fd, STORE_BASE, AT_SYMLINK_FOLLOW) == 0;
}

/* Returns as find does, and the open file. */
static int open_image(const tinyvm_context *context, const char *image, char path[PATH_MAX],
		      int *fd, struct stat *info, struct error *err)
{
	char prefix[PATH_MAX], file[PATH_MAX];
	bool is_name = image_is_name(image);
	struct store store;

	if (context_home(context, store.home, err) < 0 || install_prefix(prefix, err) < 0 ||
	    (!is_name && context_path(context, image, file, err) < 0))
		return -1;
	int stored = find(&store, prefix, is_name ? image : file, path, err);

	if (stored < 0 || (*fd = image_open_file("image", path, false, err)) < 0)
		return -1;
	return fstat(*fd, info) < 0 ? error_sys(err, "cannot read image %s", path) : stored;
}

/* A sandbox that keeps its disk has a hard link, and one that runs has a lock. */
static bool is_in_use(int fd, const struct stat *info)
{
	struct flock whole = {.l_type = F_WRLCK};

	return info->st_nlink > 1 ||
	       (fcntl(fd, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK);
}

tinyvm_record *tinyvm_image_inspect_in(const tinyvm_context *context, const char *image,
				       struct error *err)
{
	AUTO_RECORD struct record facts = {0}, label = {0};
	AUTO_CLOSE int fd = -1;
	char path[PATH_MAX];
	struct stat info;
	int stored = open_image(context, image, path, &fd, &info, err);

	if (stored < 0)
		return NULL;
	uint64_t size_bytes = (uint64_t)info.st_size;

	if (image_label_read(fd, path, &size_bytes, &label, err) < 0)
		return NULL;
	record_add(&facts, RECORD_TEXT, "name", stored ? basename(path) : image);
	record_add(&facts, RECORD_TEXT, "path", path);
	record_add_number(&facts, "disk_bytes", size_bytes);
	record_add_number(&facts, "stored_bytes", (uint64_t)info.st_blocks * S_BLKSIZE);
	record_add_switch(&facts, "in_use", is_in_use(fd, &info));
	record_add_all(&facts, "", record_reader(&label));
	return answer_take(&facts, err);
}

int tinyvm_image_remove_in(const tinyvm_context *context, const char *name, struct error *err)
{
	char path[PATH_MAX], canonical[IMAGE_NAME_MAX_BYTES + 1];
	AUTO_CLOSE int fd = -1;
	struct stat info;

	if (image_store_name(name, canonical, err) < 0)
		return -1;
	int stored = open_image(context, canonical, path, &fd, &info, err);

	if (stored < 0 && err->code == ENOENT) {
		error_set(err, ENOENT, "there is no image named '%s'", name);
		return error_for_command(err, "`tinyvm image ls` lists them");
	}
	if (stored <= 0)
		return stored ? -1
			      : error_set(err, EPERM,
					  "image '%s' is part of tinyvm, and goes only with it",
					  name);
	if (is_in_use(fd, &info)) {
		error_set(err, EBUSY, "image '%s' is in use; first remove what was made from it",
			  name);
		return error_for_command(
			err,
			"first remove what was made from it, which `tinyvm ls` and `tinyvm snapshot ls` show");
	}
	return unlink(path) < 0 ? error_sys(err, "cannot delete %s", path) : 0;
}

static int is_image(const struct dirent *entry)
{
	return image_store_name(entry->d_name, (char[IMAGE_NAME_MAX_BYTES + 1]){0},
				&(struct error){0}) == 0;
}

tinyvm_record *tinyvm_image_list_in(const tinyvm_context *context, struct error *err)
{
	AUTO_RECORD struct record names = {0};
	struct dirent **entries = NULL;
	char path[PATH_MAX];
	struct store store;

	if (context_home(context, store.home, err) < 0)
		return NULL;
	int count = is_at(path, store.home, STORE_IMAGES, "", "")
			    ? scandir(path, &entries, is_image, versionsort)
			    : 0;

	if (count < 0) {
		error_sys(err, "cannot list %s", path);
		return NULL;
	}
	for (int i = 0; i < count; i++) {
		record_add(&names, RECORD_ITEM, "name", entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	if (!is_at(path, store.home, STORE_IMAGES, SHIPPED, ""))
		record_add(&names, RECORD_ITEM, "name", SHIPPED);
	return answer_take(&names, err);
}
