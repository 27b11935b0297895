/* Writes and reads a sandbox's log. */
#include "sandbox/state/journal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "sandbox/state/store.h"

#define HEADER "TVMLOG\0\0\1\0\0\0" /* magic and version */
#define HEADER_BYTES 12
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

static int next_frame(struct journal_reader *reader, struct frame *frame, struct error *err)
{
	struct error garbled;
	int found;

	while (!(found = frame_next(&reader->in, MAX_ENTRY_BYTES, frame, &garbled))) {
		lseek(reader->fd, (off_t)(reader->offset + buf_size(&reader->in)), SEEK_SET);
		ssize_t got = buf_read(&reader->in, reader->fd, FRAME_DATA_BYTES);

		if (got < 0)
			return error_sys(err, "cannot read the log");
		if (!got)
			break;
	}
	if (found > 0) {
		reader->offset += FRAME_HEADER_BYTES + frame->payload.size_bytes;
		return 1;
	}
	/* What follows the last whole entry may be a power cut's, and is cut off and written anew.
	 */
	buf_free(&reader->in);
	return 0;
}

int journal_next(struct journal_reader *reader, uint64_t *time_ns, tinyvm_event *entry,
		 struct error *err)
{
	int found = reader->offset ? 1 : read_header(reader, err);
	struct frame frame;

	while (found > 0 && (found = next_frame(reader, &frame, err)) > 0) {
		*time_ns = reader_u64(&frame.payload);
		if (!reader->first_ns)
			reader->first_ns = *time_ns;
		if (decode(frame.type, &frame.payload, entry))
			return 1;
	}
	return found;
}

static int cut_after_last_entry(int fd)
{
	struct journal_reader reader = {.fd = fd};
	struct error ignored;
	tinyvm_event entry;
	uint64_t time_ns;
	int found;

	while ((found = journal_next(&reader, &time_ns, &entry, &ignored)) > 0)
		;
	buf_free(&reader.in);
	return found < 0 ? -1 : ftruncate(fd, (off_t)reader.offset);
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
