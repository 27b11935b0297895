/* A ring of bytes, and a ring of the offsets at which the stream changes. Run N is of stream N % 2.
 */
#include "init/replay.h"

static uint64_t run_start(const struct replay *replay, uint64_t run)
{
	return run < replay->run_count ? replay->run_starts[run % REPLAY_RUNS] : replay->end;
}

struct iovec replay_room(struct replay *replay, uint64_t keep_from)
{
	uint64_t position = replay->end % REPLAY_BYTES;
	uint64_t kept_bytes = replay->end - MIN(MAX(keep_from, replay->start), replay->end);
	bool runs_full = replay->run_count - replay->first_run == REPLAY_RUNS &&
			 run_start(replay, replay->first_run + 1) > keep_from;

	return (struct iovec){replay->bytes + position,
			      runs_full ? 0 : REPLAY_BYTES - MAX(position, kept_bytes)};
}

void replay_commit(struct replay *replay, unsigned stream, size_t size_bytes)
{
	while (!replay->run_count || (replay->run_count - 1) % 2 != stream) {
		if (replay->run_count - replay->first_run == REPLAY_RUNS)
			replay->start = run_start(replay, ++replay->first_run);
		replay->run_starts[replay->run_count++ % REPLAY_RUNS] = replay->end;
	}
	replay->end += size_bytes;
	if (replay->end - replay->start > REPLAY_BYTES)
		replay->start = replay->end - REPLAY_BYTES;
	while (replay->first_run + 1 < replay->run_count &&
	       run_start(replay, replay->first_run + 1) <= replay->start)
		replay->first_run++;
}

struct iovec replay_at(struct replay *replay, uint64_t offset, unsigned *stream)
{
	uint64_t run = replay->run_count - 1, position = offset % REPLAY_BYTES;

	while (run_start(replay, run) > offset)
		run--;
	*stream = run % 2;
	return (struct iovec){replay->bytes + position,
			      MIN(run_start(replay, run + 1) - offset, REPLAY_BYTES - position)};
}
