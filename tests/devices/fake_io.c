/* Performs operations on real files, at the moment that a test chooses. */
#include "tests/devices/fake_io.h"

#include "common/io.h"

struct fake_io fake_io;

static void fake_submit(struct hostio *io, struct hostio_op *op)
{
	(void)io;
	assert_true(fake_io.pending_count < HOSTIO_DEPTH);
	fake_io.log_count_at_submit[fake_io.pending_count] = fake_io.log_count;
	fake_io.pending[fake_io.pending_count++] = op;
}

static ssize_t transfer(const struct hostio_op *op, struct logged_op *entry)
{
	struct iovec parts[HOSTIO_DEPTH];
	struct span data = {parts, op->data.count, op->data.size_bytes};
	int fd = fake_io.files[op->file];

	memcpy(parts, op->data.parts, data.count * sizeof(*parts));
	if (fake_io.unsteady && !random_below(3))
		span_truncate(&data, 1 + random_below(data.size_bytes));
	if (op->kind == HOSTIO_READ)
		return preadv(fd, parts, (int)data.count, (off_t)op->offset);
	entry->bytes = malloc(data.size_bytes);
	entry->size_bytes = span_read(&data, entry->bytes, data.size_bytes);
	return pwrite(fd, entry->bytes, entry->size_bytes, (off_t)op->offset);
}

static ssize_t perform(const struct hostio_op *op, size_t durable_count)
{
	struct logged_op entry = {op->kind, op->file,	  op->offset, op->data.size_bytes,
				  NULL,	    durable_count};
	ssize_t result = 0;

	if (op->kind == HOSTIO_PUNCH)
		result = fallocate(fake_io.files[op->file],
				   FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)op->offset,
				   (off_t)op->data.size_bytes);
	else if (op->kind != HOSTIO_SYNC)
		result = transfer(op, &entry);
	assert_true(result >= 0 && fake_io.log_count < FAKE_IO_MAX_LOG);
	if (fake_io.logging && op->kind != HOSTIO_READ)
		fake_io.log[fake_io.log_count++] = entry;
	else
		free(entry.bytes);
	return result;
}

void fake_io_complete(size_t index, int failure)
{
	assert_true(index < fake_io.pending_count);
	struct hostio_op *op = fake_io.pending[index];
	size_t durable_count = fake_io.log_count_at_submit[index];

	for (fake_io.pending_count--; index < fake_io.pending_count; index++) {
		fake_io.pending[index] = fake_io.pending[index + 1];
		fake_io.log_count_at_submit[index] = fake_io.log_count_at_submit[index + 1];
	}
	if (!failure && fake_io.unsteady && !random_below(10))
		failure = EINTR;
	op->result = failure ? -failure : perform(op, durable_count);
	op->done(op);
}

void fake_io_expect(unsigned kind, unsigned file, int failure)
{
	assert_true(fake_io.pending_count == 1);
	assert_int_equal(fake_io.pending[0]->kind, kind);
	assert_int_equal(fake_io.pending[0]->file, file);
	fake_io_complete(0, failure);
}

static void fake_run(struct hostio *io, bool drain)
{
	(void)io;
	while (drain && fake_io.pending_count)
		fake_io_complete(random_below(fake_io.pending_count), 0);
}

static void fake_destroy(struct hostio *io)
{
	(void)io;
	while (fake_io.log_count)
		free(fake_io.log[--fake_io.log_count].bytes);
}

struct hostio *fake_io_create(const int files[HOSTIO_MAX_FILES])
{
	fake_io.io = (struct hostio){fake_submit, fake_run, fake_destroy};
	memcpy(fake_io.files, files, sizeof(fake_io.files));
	fake_io.pending_count = 0;
	fake_io.unsteady = fake_io.logging = false;
	return &fake_io.io;
}
