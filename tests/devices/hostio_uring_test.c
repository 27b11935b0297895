/* The ring's own allow-list, tried as code that had taken over the monitor would try it. */
#include "devices/hostio_uring.c" /* NOLINT(bugprone-suspicious-include): to reach the ring */

#include "tests/support/check.h"

/* IORING_OP_NOP128. A ring of ordinary entries rejects these before it looks at its rules. */
#define FIRST_WIDE_OP 63

static struct loop loop;
static struct hostio *io;
static struct io_uring *ring;
static int disk_fd, other_fd;

static void setup(void)
{
	disk_fd = open("disk", O_RDWR | O_CREAT, 0600);
	other_fd = open("other", O_RDWR | O_CREAT, 0600);
	assert_ok(loop_init(&loop, &check_err));
	io = hostio_uring_create(&loop, &disk_fd, 1, &check_err);
	assert_non_null(io);
	ring = &CONTAINER_OF(io, struct uring_io, io)->ring;
}

static void teardown(void)
{
	io->destroy(io);
	loop_destroy(&loop);
	close(disk_fd);
	close(other_fd);
}

static int result_of(struct io_uring_sqe request)
{
	struct io_uring_cqe *done;

	*io_uring_get_sqe(ring) = request;
	assert_int_equal(io_uring_submit_and_wait(ring, 1), 1);
	assert_int_equal(io_uring_peek_cqe(ring, &done), 0);
	int result = done->res;

	io_uring_cqe_seen(ring, done);
	return result;
}

TEST(only_four_operations_run)
{
	/* liburing's header may name operations that this kernel does not have. */
	struct io_uring_probe *known = io_uring_get_probe();

	assert_non_null(known);
	unsigned last_op = known->last_op;

	io_uring_free_probe(known);
	for (unsigned op = 0; op <= last_op; op++) {
		int result = result_of(
			(struct io_uring_sqe){.opcode = (uint8_t)op, .flags = IOSQE_FIXED_FILE});
		bool allowed = op == IORING_OP_READV || op == IORING_OP_WRITEV ||
			       op == IORING_OP_FSYNC || op == IORING_OP_FALLOCATE;

		assert_int_equal(result == -EACCES || (op >= FIRST_WIDE_OP && result == -EINVAL),
				 !allowed);
	}
}

TEST(no_descriptor_but_the_disks_can_be_used_or_added)
{
	struct io_uring_sqe sync = {.opcode = IORING_OP_FSYNC, .flags = IOSQE_FIXED_FILE};

	assert_int_equal(result_of(sync), 0);
	sync.fd = other_fd;
	assert_int_equal(result_of(sync), -EBADF);
	sync.flags = 0;
	assert_int_equal(result_of(sync), -EACCES);
	assert_int_equal(io_uring_register_files_update(ring, 0, &other_fd, 1), -EACCES);
}

int main(void)
{
	return check_run(setup, teardown);
}
