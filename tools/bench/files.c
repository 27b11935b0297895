/* Finds the kernel, the initramfs and the image of each series, and takes their SHA-256. */
#include <fcntl.h>
#include <openssl/evp.h>
#include <string.h>

#include "tools/bench/bench.h"

#define PIECE_BYTES (256 * KIB)
#define SLOW_BYTES GIB

const char *const file_keys[FILE_KIND_COUNT] = {"kernel", "initrd", "image"};

static void set_path(struct hashed_file *file, const char *path)
{
	snprintf(file->path, sizeof(file->path), "%s", path ? path : "");
}

/* Its kernel is in its memory, and the file that it came from may have changed since. */
static int find_in_snapshot(struct series *series, const char *name, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_snapshot_inspect(name, err);

	if (!facts)
		return -1;
	set_path(&series->files[FILE_IMAGE], answer_text(facts, "image_path"));
	if (tinyvm_config_set(series->config, "cpus", answer_text(facts, "settings.cpus"), err) < 0)
		return -1;
	return tinyvm_config_set(series->config, "mem", answer_text(facts, "settings.mem"), err);
}

/* A bare machine may have its root on the first --disk. */
static void find_image(struct series *series)
{
	const char *image = tinyvm_config_get(series->config, "image", 0);
	const char *disk = tinyvm_config_get(series->config, "disk", 0);
	const char *mode = disk ? strrchr(disk, ':') : NULL;
	struct hashed_file *file = &series->files[FILE_IMAGE];
	/* If it is missing, the run says so. */
	AUTO_ANSWER tinyvm_record *facts =
		image && *image != '/' ? tinyvm_image_inspect(image, &(struct error){0}) : NULL;

	set_path(file, !image ? disk : *image == '/' ? image : answer_text(facts, "path"));
	if (!image && mode && (!strcmp(mode, ":ro") || !strcmp(mode, ":rw")))
		file->path[MIN((size_t)(mode - disk), sizeof(file->path) - 1)] = '\0';
}

static int find_files(const struct bench *bench, struct series *series, struct error *err)
{
	const char *kernel = setting_text(series->config, "kernel");
	const char *snapshot = tinyvm_config_get(series->config, "from", 0);
	struct hashed_file *files = series->files;

	if (snapshot)
		return find_in_snapshot(series, snapshot, err);
	set_path(&files[FILE_KERNEL], kernel);
	if (*kernel != '/')
		snprintf(files[FILE_KERNEL].path, sizeof(files->path),
			 "%s/share/tinyvm/kernels/%.32s/vmlinux", bench->prefix, kernel);
	set_path(&files[FILE_INITRD], tinyvm_config_get(series->config, "initrd", 0));
	if (!*files[FILE_INITRD].path && series->headline != MEASURE_BOOT_MARKER)
		snprintf(files[FILE_INITRD].path, sizeof(files->path),
			 "%s/share/tinyvm/initramfs.cpio", bench->prefix);
	find_image(series);
	return 0;
}

static void free_digest(EVP_MD_CTX **digest)
{
	EVP_MD_CTX_free(*digest);
}

static int hash_file(const struct request *request, struct hashed_file *file, const char *what,
		     struct error *err)
{
	__attribute__((cleanup(free_digest))) EVP_MD_CTX *digest = EVP_MD_CTX_new();
	AUTO_CLOSE int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	off_t size_bytes = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
	static unsigned char piece[PIECE_BYTES];
	bool works = digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL);

	if (size_bytes < 0)
		return error_sys(err, "cannot read the %s %s", what, file->path);
	if ((uint64_t)size_bytes > SLOW_BYTES && !request->quiet)
		fprintf(stderr, "hashing the %s; --no-image-hash skips that\n", what);
	for (off_t at = 0, got; works && at < size_bytes; at += got) {
		if ((got = pread(fd, piece, sizeof(piece), at)) <= 0)
			return error_sys(err, "cannot read the %s %s", what, file->path);
		works = EVP_DigestUpdate(digest, piece, (size_t)got);
	}
	if (!works || !EVP_DigestFinal_ex(digest, piece, NULL))
		return error_set(err, EIO, "OpenSSL cannot hash the %s %s", what, file->path);
	for (size_t i = 0; i < sizeof(file->sha256) / 2; i++)
		snprintf(file->sha256 + 2 * i, 3, "%02x", piece[i]);
	return 0;
}

static int hash_once(struct bench *bench, struct series *series, enum file_kind kind,
		     struct error *err)
{
	const struct request *request = &bench->request;
	struct hashed_file *file = &series->files[kind];
	const struct series *same = bench->series;

	while (strcmp(same->files[kind].path, file->path) != 0)
		same++;
	if (same != series)
		*file = same->files[kind];
	if (same != series || !*file->path ||
	    (kind == FILE_IMAGE && (request->no_image_hash || !request_has_export(request))))
		return 0;
	/* With --keep-going, the run that needs a missing file fails alone. */
	if (request->keep_going && kind != FILE_KERNEL && access(file->path, F_OK) < 0)
		return 0;
	return hash_file(request, file, file_keys[kind], err);
}

int files_hash(struct bench *bench, struct error *err)
{
	for (size_t i = 0; i < bench->series_count; i++) {
		struct series *series = &bench->series[i];

		if (series->config && find_files(bench, series, err) < 0)
			return -1;
		for (enum file_kind kind = 0; kind < FILE_KIND_COUNT; kind++) {
			if (hash_once(bench, series, kind, err) < 0)
				return -1;
		}
	}
	return 0;
}
