/* Makes a disk's files, and runs requests on it. */
#include "tests/devices/disk_rig.h"

#include <sys/mman.h>

#include "common/io.h"

struct rig rig;

static void close_disk(void)
{
	if (rig.disk.io)
		disk_destroy(&rig.disk);
	rig.disk = (struct disk){0};
}

void rig_destroy(void)
{
	close_disk();
	if (!rig.config.size_bytes)
		return;
	close_fd(&rig.files[DISK_IMAGE_FILE]);
	close_fd(&rig.files[DISK_LAYER_FILE]);
	loop_destroy(&rig.loop);
	rig.config.size_bytes = 0;
}

void rig_create(enum rig_mode mode)
{
	rig_destroy();
	assert_ok(loop_init(&rig.loop, &check_err));
	rig.files[DISK_IMAGE_FILE] = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	rig.files[DISK_LAYER_FILE] = memfd_create("layer", MFD_CLOEXEC);
	rig.config = (struct disk_config){
		.size_bytes = WINDOW_START + WINDOW_BYTES,
		.layer_fd = mode == RIG_IN_PLACE ? -1 : rig.files[DISK_LAYER_FILE],
		.throwaway = mode == RIG_THROWAWAY};
	random_fill(rig.image, WINDOW_BYTES);
	assert_int_equal(
		io_pwrite_all(rig.files[DISK_IMAGE_FILE], rig.image, WINDOW_BYTES, WINDOW_START),
		0);
	if (mode == RIG_LAYER)
		assert_ok(layer_format(rig.config.layer_fd, rig.config.size_bytes, &check_err));
}

struct hostio *rig_engine(enum rig_engine engine, struct loop *loop)
{
	struct hostio *io = engine == RIG_FAKE ? fake_io_create(rig.files)
			    : engine == RIG_THREAD
				    ? hostio_thread_create(loop, rig.files, 2, &check_err)
				    : hostio_uring_create(loop, rig.files, 2, &check_err);

	if (!io && engine == RIG_URING && (check_err.code == EPERM || check_err.code == ENOSYS))
		skip();
	assert_non_null(io);
	return io;
}

int rig_open(enum rig_engine engine)
{
	close_disk();
	return disk_init(&rig.disk, &rig.config, rig_engine(engine, &rig.loop), &check_err);
}

static void on_done(struct disk_request *request, int failure)
{
	struct rig_job *job = CONTAINER_OF(request, struct rig_job, request);

	assert_true(job->running);
	job->running = false;
	job->failure = failure;
}

void rig_submit(struct rig_job *job, unsigned kind, size_t offset, void *bytes, size_t size_bytes)
{
	struct span *data = &job->request.data;

	*job = (struct rig_job){
		{kind, WINDOW_START + offset, {job->parts, 0, size_bytes}, .done = on_done},
		.running = true};
	for (size_t at = 0, step; bytes && at < size_bytes; at += step) {
		step = ALIGN_UP(1 + random_below(size_bytes), random_below(2) ? BLOCK : 1);
		if (step > size_bytes - at || data->count == ARRAY_SIZE(job->parts) - 1)
			step = size_bytes - at;
		job->parts[data->count++] = (struct iovec){(char *)bytes + at, step};
	}
	disk_submit(&rig.disk, &job->request);
}

int rig_do(unsigned kind, size_t offset, void *bytes, size_t size_bytes)
{
	static struct rig_job job;

	rig_submit(&job, kind, offset, bytes, size_bytes);
	rig.disk.io->run(rig.disk.io, true);
	assert_false(job.running);
	return job.failure;
}

void rig_expect_window(const uint8_t *expected)
{
	static uint8_t found[WINDOW_BYTES];

	assert_int_equal(rig_do(DISK_READ, 0, found, WINDOW_BYTES), 0);
	assert_int_equal(memcmp(found, expected, WINDOW_BYTES), 0);
}
