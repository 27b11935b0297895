/* Writes and reads a sandbox's log. */
#include "sandbox/state/journal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "sandbox/state/store.h"

#define HEADER "TVMLOG\0\0\1\0\0\0" /* magic and version */
#define HEADER_BYTES 12
/* 2020 to 2100. */
#define EARLIEST_NS (1577836800 * NS_PER_S)
#define LATEST_NS (4102444800 * NS_PER_S)
#define DAMAGE_REMARK "the log is damaged here, and some entries may be missing or wrong"
#define MAX_ENTRY_BYTES (FRAME_MAX_BYTES + sizeof(uint64_t))

void journal_read_exit(struct reader *payload, tinyvm_event *event)
{
	event->type = TINYVM_EXITED;
	event->status = (int)(reader_u32(payload) & 0xff);
	event->signal = (int)(reader_u32(payload) & 0x7f);
	uint32_t flags = reader_u32(payload);

	event->flags = (flags & AGENT_OUT_OF_MEMORY ? TINYVM_OUT_OF_MEMORY : 0U) |
		       (flags & AGENT_TIMED_OUT ? TINYVM_TIMED_OUT : 0U);
}

static bool decode(uint16_t type, struct reader *payload, tinyvm_event *event)
{
	bool from_host = type == JOURNAL_REMARK || type == JOURNAL_NETWORK;

	*event = (tinyvm_event){.type = type == JOURNAL_NETWORK ? TINYVM_NETWORK : TINYVM_STDERR};
	if (!from_host)
		event->session = reader_u32(payload);
	if (type == LINK_SESSION_STARTED) {
		event->type = TINYVM_STARTED;
		event->flags = reader_u32(payload) & AGENT_TTY ? TINYVM_ON_TERMINAL : 0;
	} else if (type == LINK_SESSION_OUTPUT) {
		event->type = reader_u8(payload) == STDERR_FILENO ? TINYVM_STDERR : TINYVM_STDOUT;
	} else if (type == LINK_SESSION_RESIZED) {
		event->type = TINYVM_RESIZED;
		payload->failed |= payload->size_bytes != 2 * sizeof(uint16_t);
	} else if (type == LINK_SESSION_ENDED) {
		journal_read_exit(payload, event);
	} else if (type != LINK_SESSION_SKIPPED && !from_host) {
		return false;
	}
	event->data = (const char *)payload->data;
	event->size = payload->size_bytes;
	if (type == LINK_SESSION_ENDED)
		event->size = strnlen(event->data, event->size);
	if (type == LINK_SESSION_SKIPPED)
		*event = (tinyvm_event){TINYVM_SKIPPED, event->session, "",
					.size = reader_u64(payload)};
	/* A guest cannot speak as session 0. */
	return !payload->failed && (event->session || from_host);
}

/* 1 once the file has a good header. */
static int read_header(struct journal_reader *reader, struct error *err)
{
	char header[HEADER_BYTES];

	if (io_pread_all(reader->fd, header, sizeof(header), 0) < 0)
		return errno == ENODATA ? 0 : error_sys(err, "cannot read the log");
	/* A power cut can leave a new file with its length but none of its bytes. */
	if (!memcmp(header, (char[HEADER_BYTES]){0}, HEADER_BYTES))
		return 0;
	if (memcmp(header, HEADER, HEADER_BYTES) != 0)
		return error_set(err, ENOTSUP, "the log is damaged, or from a newer tinyvm");
	reader->offset = HEADER_BYTES;
	return 1;
}

static ssize_t read_more(struct journal_reader *reader)
{
	lseek(reader->fd, (off_t)(reader->offset + buf_size(&reader->in)), SEEK_SET);
	return buf_read(&reader->in, reader->fd, FRAME_DATA_BYTES);
}

/* Whether the bytes start with a whole entry of a known type, from a time that could be. */
static bool looks_like_entry(const uint8_t *data, size_t size_bytes)
{
	struct reader fields = {.data = data, .size_bytes = size_bytes};
	uint32_t payload_bytes = reader_u32(&fields);
	uint16_t type = reader_u16(&fields), version = reader_u16(&fields);
	bool is_known = type == JOURNAL_REMARK || type == JOURNAL_NETWORK ||
			type == LINK_SESSION_RESIZED ||
			(type >= LINK_SESSION_STARTED && type <= LINK_SESSION_ENDED);

	if (version != FRAME_VERSION || !is_known ||
	    payload_bytes > MIN(fields.size_bytes, MAX_ENTRY_BYTES))
		return false;
	uint64_t time_ns = reader_u64(&fields);

	return time_ns >= EARLIEST_NS && time_ns < LATEST_NS;
}

enum found {
	FOUND_FAILURE = -1,
	FOUND_NOTHING,
	FOUND_ENTRY,
	FOUND_DAMAGE,
};

/*
 * The bytes at the reader's offset are no whole entry. If one follows them, they are damage, and
 * are skipped. If none does, they may be a power cut's, and be cut off and written anew.
 */
static enum found look_past(struct journal_reader *reader, bool is_garbled)
{
	const struct buf *rest = &reader->in;
	bool has_data = false;
	ssize_t got;

	/* This waits for a write that is under way, whose payload must not be taken for entries. */
	lseek(reader->fd, 0, SEEK_HOLE);
	size_t known_bytes = buf_size(rest);

	while ((got = read_more(reader)) > 0 && is_garbled &&
	       buf_size(rest) < 2 * JOURNAL_FILE_BYTES)
		;
	if (got < 0)
		return FOUND_FAILURE;
	if (!is_garbled && buf_size(rest) > known_bytes)
		return FOUND_ENTRY;
	for (size_t at = 0; at < buf_size(rest); at++) {
		has_data |= buf_data(rest)[at] != 0;
		if (at && looks_like_entry(buf_data(rest) + at, buf_size(rest) - at)) {
			reader->offset += at;
			buf_consume(&reader->in, at);
			return FOUND_DAMAGE;
		}
	}
	buf_free(&reader->in);
	return is_garbled && has_data && !reader->has_told ? FOUND_DAMAGE : FOUND_NOTHING;
}

static enum found next_frame(struct journal_reader *reader, struct frame *frame)
{
	for (;;) {
		struct error garbled;
		int whole = frame_next(&reader->in, MAX_ENTRY_BYTES, frame, &garbled);

		if (whole > 0) {
			reader->offset += FRAME_HEADER_BYTES + frame->payload.size_bytes;
			return FOUND_ENTRY;
		}
		ssize_t got = whole ? 0 : read_more(reader);

		if (got < 0)
			return FOUND_FAILURE;
		if (!got && !buf_size(&reader->in))
			return FOUND_NOTHING;
		enum found found = got ? FOUND_ENTRY : look_past(reader, whole < 0);

		if (found != FOUND_ENTRY)
			return found;
	}
}

int journal_next(struct journal_reader *reader, uint64_t *time_ns, tinyvm_event *entry,
		 struct error *err)
{
	int has_header = reader->offset ? 1 : read_header(reader, err);
	struct frame frame;

	while (has_header > 0) {
		enum found found = next_frame(reader, &frame);

		if (found <= FOUND_NOTHING)
			return found ? error_sys(err, "cannot read the log") : 0;
		reader->has_told = found == FOUND_DAMAGE;
		if (found == FOUND_DAMAGE) {
			*time_ns = clock_ns(CLOCK_REALTIME);
			*entry = (tinyvm_event){.type = TINYVM_STDERR,
						.data = DAMAGE_REMARK,
						.size = strlen(DAMAGE_REMARK),
						.flags = TINYVM_MARKS_GAP};
			return 1;
		}
		*time_ns = reader_u64(&frame.payload);
		if (!reader->first_ns)
			reader->first_ns = *time_ns;
		if (decode(frame.type, &frame.payload, entry))
			return 1;
	}
	return has_header;
}

/* Fails if the file is damaged, since a new entry could then be taken for a part of the damage. */
static int cut_after_last_entry(int fd)
{
	struct journal_reader reader = {.fd = fd};
	struct error ignored;
	tinyvm_event entry;
	uint64_t time_ns;
	int found;

	while ((found = journal_next(&reader, &time_ns, &entry, &ignored)) > 0 && !reader.has_told)
		;
	buf_free(&reader.in);
	return found ? -1 : ftruncate(fd, (off_t)reader.offset);
}

void journal_init(struct journal *journal, int dir_fd, bool unclean)
{
	AUTO_CLOSE int fd = unclean ? openat(dir_fd, STORE_LOG, O_RDWR | O_CLOEXEC) : -1;

	*journal = (struct journal){dir_fd, -1, 0};
	if (fd >= 0 && cut_after_last_entry(fd) < 0)
		renameat(dir_fd, STORE_LOG, dir_fd, STORE_OLD_LOG);
}

int journal_append(struct journal *journal, uint16_t type, struct reader payload, struct error *err)
{
	AUTO_BUF struct buf entry = {0};

	if (journal->size_bytes >= JOURNAL_FILE_BYTES) {
		close_fd(&journal->fd);
		if (renameat(journal->dir_fd, STORE_LOG, journal->dir_fd, STORE_OLD_LOG) < 0)
			return error_sys(err, "cannot rotate the log");
	}
	if (journal->fd < 0) {
		journal->fd =
			openat(journal->dir_fd, STORE_LOG, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
		journal->size_bytes =
			journal->fd < 0 ? 0 : (uint64_t)lseek(journal->fd, 0, SEEK_END);
	}
	if (journal->fd < 0)
		return error_sys(err, "cannot open the log");
	if (!journal->size_bytes)
		buf_put(&entry, HEADER, HEADER_BYTES);
	size_t begun = frame_begin(&entry, type);

	buf_put_u64(&entry, clock_ns(CLOCK_REALTIME));
	buf_put(&entry, payload.data, payload.size_bytes);
	frame_end(&entry, begun);
	if (entry.failed || io_pwrite_all(journal->fd, buf_data(&entry), buf_size(&entry),
					  journal->size_bytes) < 0) {
		error_sys(err, "cannot write the log");
		if (ftruncate(journal->fd, (off_t)journal->size_bytes) < 0)
			journal->size_bytes = JOURNAL_FILE_BYTES;
		return -1;
	}
	journal->size_bytes += buf_size(&entry);
	return 0;
}
