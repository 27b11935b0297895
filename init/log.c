/*
 * Tells the keeper what ran and what it printed. A session's output is rationed, so that a flood
 * neither slows the command nor pushes everything else out of the log; its end is always sent.
 */
#include "init/init.h"
#include "init/session.h"

#define BURST_BYTES MIB
#define NS_PER_BYTE (NS_PER_S / (16 * KIB))
/* Output waits while the link holds this much; the last of a session is dropped at the second. */
#define LINK_BUSY_BYTES (256 * KIB)
#define LINK_FULL_BYTES (4 * MIB)
/* A terminal's size is told again after this much, in case the log has dropped the beginning. */
#define REMINDER_BYTES (256 * KIB)

static void put_window(const struct session *session)
{
	struct buf *out = link_out();
	size_t begun = frame_begin(out, LINK_SESSION_RESIZED);

	buf_put_u32(out, session->id);
	buf_put_u16(out, session->window.ws_row);
	buf_put_u16(out, session->window.ws_col);
	frame_end(out, begun);
}

void log_window(const struct session *session)
{
	put_window(session);
	link_flush();
}

void log_started(const struct session *session)
{
	struct buf *out = link_out();
	size_t begun = frame_begin(out, LINK_SESSION_STARTED);

	buf_put_u32(out, session->id);
	buf_put_u32(out, session->flags);
	buf_put(out, buf_data(&session->argv), buf_size(&session->argv));
	frame_end(out, begun);
	if (session->flags & AGENT_TTY)
		put_window(session);
	link_flush();
}

/* Sends the output before `until`, which is at least the start of the replay buffer. */
static void put_output(struct session *session, uint64_t from, uint64_t until)
{
	struct buf *out = link_out();
	unsigned stream;
	size_t begun;

	if (session->flags & AGENT_TTY &&
	    until / REMINDER_BYTES > session->log_offset / REMINDER_BYTES)
		put_window(session);
	if (session->log_offset < from) {
		begun = frame_begin(out, LINK_SESSION_SKIPPED);
		buf_put_u32(out, session->id);
		buf_put_u64(out, from - session->log_offset);
		frame_end(out, begun);
	}
	for (session->log_offset = from; session->log_offset < until;) {
		struct iovec data = replay_at(&session->replay, session->log_offset, &stream);
		size_t size_bytes =
			MIN(MIN(data.iov_len, FRAME_DATA_BYTES), until - session->log_offset);

		begun = frame_begin(out, LINK_SESSION_OUTPUT);
		buf_put_u32(out, session->id);
		buf_put_u8(out, (uint8_t)(stream + 1));
		buf_put(out, data.iov_base, size_bytes);
		frame_end(out, begun);
		session->log_offset += size_bytes;
	}
}

bool log_output(struct session *session)
{
	const struct replay *replay = &session->replay;
	uint64_t from = MAX(session->log_offset, replay->start);

	if (from == replay->end)
		return true;
	/* Each byte buys time. A session may pay ahead by one burst. */
	uint64_t now = now_ns(), paid_until_ns = MAX(session->log_paid_until_ns, now);
	uint64_t affordable = BURST_BYTES - MIN((paid_until_ns - now) / NS_PER_BYTE, BURST_BYTES);
	uint64_t size_bytes = MIN(replay->end - from, affordable);

	if (buf_size(link_out()) > LINK_BUSY_BYTES || size_bytes < MIN(replay->end - from, 8 * KIB))
		return false;
	session->log_paid_until_ns = paid_until_ns + size_bytes * NS_PER_BYTE;
	put_output(session, from, from + size_bytes);
	link_flush();
	return session->log_offset == replay->end;
}

void put_exit_fields(struct buf *out, const struct session *session)
{
	buf_put_u32(out, session->status);
	buf_put_u32(out, session->signal);
	buf_put_u32(out, session->exit_flags);
}

void log_ended(struct session *session)
{
	const struct replay *replay = &session->replay;
	struct buf *out = link_out();

	put_output(session,
		   buf_size(out) > LINK_FULL_BYTES ? replay->end
						   : MAX(session->log_offset, replay->start),
		   replay->end);
	size_t begun = frame_begin(out, LINK_SESSION_ENDED);

	buf_put_u32(out, session->id);
	put_exit_fields(out, session);
	buf_put_string(out, session->failure ? session->failure->text : "");
	frame_end(out, begun);
	link_flush();
}
