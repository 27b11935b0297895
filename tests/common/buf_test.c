/* Byte queues and readers. */
#include "tests/support/check.h"

TEST(a_queue_matches_a_model_and_stays_near_the_size_of_its_contents)
{
	static uint8_t stream[MIB];

	FOR_SEEDS (10) {
		AUTO_BUF struct buf buf = {0};
		size_t put = 0, taken = 0;

		random_fill(stream, sizeof(stream));
		while (put + KIB < sizeof(stream)) {
			size_t more = put - taken < 4 * KIB ? random_below(KIB) : 0,
			       less = random_below(KIB);

			buf_put(&buf, stream + put, more);
			buf_consume(&buf, less);
			put += more;
			taken = MIN(taken + less, put);
			assert_int_equal(buf_size(&buf), put - taken);
			assert_true(put == taken ||
				    !memcmp(buf_data(&buf), stream + taken, put - taken));
		}
		assert_true(buf.capacity <= 32 * KIB);
	}
}

TEST(fields_are_little_endian_and_read_back)
{
	AUTO_BUF struct buf buf = {0};

	buf_put_u16(&buf, 0x0201);
	buf_put_u64(&buf, UINT64_MAX - 1);
	buf_put_string(&buf, "text");
	struct reader reader = {.data = buf_data(&buf), .size_bytes = buf_size(&buf)};

	assert_memory_equal(reader.data, "\1\2\xfe", 3);
	assert_int_equal(reader_u16(&reader), 0x0201);
	assert_int_equal(reader_u64(&reader), UINT64_MAX - 1);
	assert_string_equal(reader_string(&reader), "text");
	assert_false(reader.failed || reader.size_bytes);
}

TEST(a_reader_that_ran_out_stays_failed)
{
	static const uint8_t unended[] = {'a', 'b', 'c'};
	struct reader reader = {unended, sizeof(unended), false};

	assert_string_equal(reader_string(&reader), "");
	assert_int_equal(reader_u8(&reader), 0);
	assert_true(reader.failed);
	assert_null(reader_bytes(&(struct reader){unended, 3, false}, SIZE_MAX));
	assert_string_equal(reader_string(&(struct reader){0}), "");
}

TEST(an_impossible_size_fails_the_queue_and_nothing_is_sent_from_it)
{
	AUTO_BUF struct buf buf = {0};

	buf_printf(&buf, "%s", "kept");
	assert_null(buf_reserve(&buf, SIZE_MAX - 1));
	assert_string_equal((char *)buf_data(&buf), "kept");
	assert_int_equal(buf_send(&buf, -1), -1);
	assert_int_equal(errno, ENOMEM);
}

int main(void)
{
	return check_run(NULL, NULL);
}
