/* A command's replay buffer, against a record of all that was ever written. */
#include "init/replay.h"
#include "tests/support/check.h"

static struct replay replay;
static uint8_t history[2 * MIB], streams[2 * MIB];

static size_t produce(unsigned stream, size_t wanted, uint64_t keep_from)
{
	struct iovec room = replay_room(&replay, keep_from);
	size_t size_bytes = MIN(room.iov_len, wanted);

	if (!size_bytes)
		return 0;
	random_fill(history + replay.end, size_bytes);
	memset(streams + replay.end, (int)stream, size_bytes);
	memcpy(room.iov_base, history + replay.end, size_bytes);
	replay_commit(&replay, stream, size_bytes);
	return size_bytes;
}

static uint64_t consume(uint64_t offset, uint64_t end)
{
	assert_true(replay.start <= offset);
	while (offset < end) {
		unsigned stream;
		struct iovec part = replay_at(&replay, offset, &stream);

		assert_in_range(part.iov_len, 1, replay.end - offset);
		assert_int_equal(memcmp(part.iov_base, history + offset, part.iov_len), 0);
		assert_null(memchr(streams + offset, !stream, part.iov_len));
		offset += part.iov_len;
	}
	return offset;
}

TEST(a_slow_owner_holds_the_command_back_and_misses_nothing)
{
	FOR_SEEDS (24) {
		size_t largest = 1U << random_below(17);
		uint64_t owner = 0;

		memset(&replay, 0, sizeof(replay));
		for (int step = 0; step < 6000 && replay.end < MIB; step++) {
			if (produce(random_below(2), 1 + random_below(largest), owner))
				continue;
			assert_true(owner < replay.end);
			owner = consume(owner, owner + 1 + random_below(replay.end - owner));
		}
		consume(owner, replay.end);
		consume(replay.start, replay.end);
	}
}

TEST(without_an_owner_there_is_always_room_and_the_latest_output_is_kept)
{
	FOR_SEEDS (24) {
		size_t largest = 1U << random_below(17);

		memset(&replay, 0, sizeof(replay));
		for (int step = 0; step < 6000 && replay.end < MIB; step++)
			assert_true(
				produce(random_below(2), 1 + random_below(largest), UINT64_MAX));
		assert_true(replay.end - replay.start == REPLAY_BYTES ||
			    replay.run_count - replay.first_run == REPLAY_RUNS);
		consume(replay.start, replay.end);
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}
