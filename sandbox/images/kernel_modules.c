/* Finds a kernel's modules, and packs those that a sandbox needs for init to load. */
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "sandbox/images/kernel_files.h"

#define MAX_LIST_BYTES (16 * MIB)
#define MAX_MODULE_BYTES (256 * MIB)
#define MAX_NEEDED 64
#define VERSION_BYTES 128

/* Of a bzImage (Documentation/arch/x86/boot.rst). */
#define SETUP_MAGIC_OFFSET 0x202
#define SETUP_VERSION_POINTER_OFFSET 0x20e
#define SETUP_START 0x200

/* From a bzImage's header, or else from a name such as vmlinuz-VERSION. It may be "". */
static void read_version(const char *kernel, char version[VERSION_BYTES])
{
	AUTO_CLOSE int fd = open(kernel, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	const char *dash = strchr(strrchr(kernel, '/'), '-');
	char magic[4];
	uint16_t pointer;

	if (io_pread_all(fd, magic, sizeof(magic), SETUP_MAGIC_OFFSET) < 0 ||
	    memcmp(magic, "HdrS", sizeof(magic)) != 0 ||
	    io_pread_all(fd, &pointer, sizeof(pointer), SETUP_VERSION_POINTER_OFFSET) < 0 ||
	    io_pread_all(fd, version, VERSION_BYTES, SETUP_START + (uint64_t)pointer) < 0)
		snprintf(version, VERSION_BYTES, "%s", dash ? dash + 1 : "");
	version[VERSION_BYTES - 1] = '\0';
	version[strcspn(version, " /")] = '\0';
}

static bool has_file(const char *directory, const char *name)
{
	AUTO_CLOSE int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return fd >= 0 && faccessat(fd, name, F_OK, 0) == 0;
}

/* Fills in the directory, and tells whether a kernel's modules have been installed there. */
PRINTF_LIKE(2) static bool try_place(char directory[PATH_MAX], const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(directory, PATH_MAX, format, args);
	va_end(args);
	return has_file(directory, "modules.builtin") || has_file(directory, "modules.dep");
}

static bool try_root(char directory[PATH_MAX], const char *root, const char *version)
{
	return *version && (try_place(directory, "%s/lib/modules/%s", root, version) ||
			    try_place(directory, "%s/usr/lib/modules/%s", root, version));
}

/* As `make modules_install INSTALL_MOD_PATH=ROOT` leaves it, for a kernel whose version is unknown.
 */
static bool try_only_version(char directory[PATH_MAX], const char *root)
{
	char pattern[PATH_MAX];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s/lib/modules/*", root);
	bool has_one = glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1 &&
		       try_place(directory, "%s", found.gl_pathv[0]);

	globfree(&found);
	return has_one;
}

int kernel_find_modules(const char *kernel, const char *given, char directory[PATH_MAX],
			struct error *err)
{
	int folder_length = (int)(strrchr(kernel, '/') - kernel);
	char version[VERSION_BYTES], above[PATH_MAX];

	read_version(kernel, version);
	snprintf(above, sizeof(above), "%.*s/..", folder_length, kernel);
	if (!given)
		return try_root(directory, above, version) ||
		       (!strncmp(kernel + folder_length, "/vmlinuz", sizeof("/vmlinuz")) &&
			try_place(directory, "%.*s", folder_length, kernel)) ||
		       try_root(directory, "", version);
	if (try_place(directory, "%s", given) || try_root(directory, given, version) ||
	    try_only_version(directory, given))
		return 1;
	return error_set(
		err, ENOENT,
		"%s has no modules of this kernel; give --modules the directory lib/modules/VERSION",
		given);
}

/* The "newc" format. */
static void put_entry(struct buf *archive, const char *path, mode_t mode, const struct buf *data)
{
	static const char padding[3];

	buf_printf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x", 0, mode, 0, 1, 0,
		   buf_size(data), 0, strlen(path) + 1, 0);
	buf_put_string(archive, path);
	buf_put(archive, padding, -buf_size(archive) % 4);
	buf_put(archive, buf_data(data), buf_size(data));
	buf_put(archive, padding, -buf_size(archive) % 4);
}

/* Each line of modules.dep is "PATH: PATH...", with all that the first one needs. */
static char *find_line(const char *lines, const char *name)
{
	for (const char *line = lines, *end; *line; line = end + (*end != '\0')) {
		const char *colon = line + strcspn(line, ":\n");
		const char *slash = memrchr(line, '/', (size_t)(colon - line));
		const char *file = slash ? slash + 1 : line;

		end = strchrnul(line, '\n');
		if (!strncmp(file, name, strlen(name)) && !strncmp(file + strlen(name), ".ko", 3))
			return strndup(line, (size_t)(end - line));
	}
	return NULL;
}

struct packer {
	const char *directory;
	struct buf *archive;
	struct buf order; /* each name, ending with a NUL */
};

static bool is_packed(const struct packer *packer, const char *name)
{
	struct reader all = {.data = buf_data(&packer->order),
			     .size_bytes = buf_size(&packer->order)};

	while (all.size_bytes) {
		if (!strcmp(reader_string(&all), name))
			return true;
	}
	return false;
}

static int pack_file(struct packer *packer, const char *file, struct error *err)
{
	const char *name = strrchr(file, '/') ? strrchr(file, '/') + 1 : file;
	AUTO_BUF struct buf module = {0};
	char path[2 * PATH_MAX];

	if (is_packed(packer, name))
		return 0;
	snprintf(path, sizeof(path), "%s/%s", *file == '/' ? "" : packer->directory, file);
	if (io_read_file(AT_FDCWD, path, MAX_MODULE_BYTES, &module) < 0)
		return error_sys(err, "cannot read the module %s", path);
	snprintf(path, sizeof(path), AGENT_MODULES_DIR "/%s", name);
	put_entry(packer->archive, path, S_IFREG | 0600, &module);
	buf_put_string(&packer->order, name);
	return 0;
}

/* depmod lists a module's needs so that the last is to be loaded first. */
static int pack_module(struct packer *packer, const char *lines, const char *name,
		       struct error *err)
{
	AUTO_FREE char *line = find_line(lines, name);
	char *files[MAX_NEEDED], *rest = line, *file;
	size_t count = 0;

	while (line && count < MAX_NEEDED && (file = strtok_r(rest, ": \t\r", &rest)))
		files[count++] = file;
	while (count) {
		if (pack_file(packer, files[--count], err) < 0)
			return -1;
	}
	return 0;
}

int kernel_pack_modules(const char *directory, const char *const *names, struct buf *archive,
			struct error *err)
{
	struct packer packer = {directory, archive, {0}};
	AUTO_BUF struct buf lines = {0};
	char path[PATH_MAX + 16];
	int result = 0;

	snprintf(path, sizeof(path), "%s/modules.dep", directory);
	if (io_read_file(AT_FDCWD, path, MAX_LIST_BYTES, &lines) < 0)
		return error_set(err, errno,
				 "cannot read %s: %s; make it with depmod -b ROOT VERSION", path,
				 strerror(errno));
	put_entry(archive, AGENT_MODULES_DIR, S_IFDIR | 0700, &(struct buf){0});
	for (; !result && *names && buf_size(&lines); names++)
		result = pack_module(&packer, (const char *)buf_data(&lines), *names, err);
	put_entry(archive, AGENT_MODULES_ORDER, S_IFREG | 0600, &packer.order);
	put_entry(archive, "TRAILER!!!", 0, &(struct buf){0});
	if (!result && (archive->failed || packer.order.failed))
		result = error_set(err, ENOMEM, "out of memory");
	buf_free(&packer.order);
	return result;
}
