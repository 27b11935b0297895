/* Writes and checks the frames of a tree, whether it comes from files or from an archive. */
#include <poll.h>
#include <string.h>

#include "common/io.h"
#include "contracts/tree.h"

/* In a directory's mode. The first release's agent takes no notice of it. */
#define IMPLIED_BIT 0x10000U

int tree_garbled(struct error *err, const char *what)
{
	return error_set(err, EPROTO, "the other side sent %s", what);
}

bool tree_take_name(char name[NAME_MAX + 1], const char *text, size_t length)
{
	if (!length || length > NAME_MAX || memchr(text, '/', length))
		return false;
	memcpy(name, text, length);
	name[length] = '\0';
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

const char *tree_last_name(const char *path, size_t *length)
{
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	*length = end - start;
	return path + start;
}

void tree_put_entry(struct buf *out, const struct tree_entry *entry)
{
	size_t begun = frame_begin(out, entry->type);

	buf_put_string(out, entry->name);
	buf_put_u32(out, (entry->mode & 07777) | (entry->is_implied ? IMPLIED_BIT : 0));
	buf_put_u64(out, (uint64_t)entry->modified.tv_sec);
	buf_put_u32(out, (uint32_t)entry->modified.tv_nsec);
	buf_put_string(out, entry->target ? entry->target : "");
	frame_end(out, begun);
}

int tree_next_frame(struct tree_copy *copy, struct frame *frame, struct error *err)
{
	uint64_t deadline_ns = copy->idle_ns ? now_ns() + copy->idle_ns : 0;

	if (frame_receive(copy->fd, copy->in, FRAME_MAX_BYTES, deadline_ns, frame, err) < 0)
		return -1;
	if (frame->type != AGENT_ERROR)
		return 0;
	agent_take_error(&frame->payload, EREMOTEIO, err);
	copy->peer_failed = true;
	return -1;
}

int tree_flush(struct tree_copy *copy, struct buf *out, size_t keep_bytes, struct error *err)
{
	struct frame frame;

	while (buf_size(out) > keep_bytes || out->failed) {
		if (buf_send(out, copy->fd) < 0) {
			/* A receiver that gives up says why before it closes. */
			if (errno == ENOMEM || tree_next_frame(copy, &frame, err) == 0)
				return error_sys(err, "cannot send");
			return -1;
		}
		if (buf_size(out) > keep_bytes &&
		    io_wait(copy->fd, POLLOUT, copy->idle_ns ? now_ns() + copy->idle_ns : 0) < 0)
			return error_sys(err, "the other side has stopped reading");
	}
	if (copy->progress)
		copy->progress(copy);
	return 0;
}

int tree_next_entry(struct tree_copy *copy, bool is_root, struct tree_entry *entry,
		    struct error *err)
{
	struct frame frame;

	if (tree_next_frame(copy, &frame, err) < 0)
		return -1;
	*entry = (struct tree_entry){.type = frame.type, .target = ""};
	if (frame.type == TREE_LEAVE && !is_root)
		return 0;
	if (frame.type != TREE_FILE && frame.type != TREE_DIRECTORY && frame.type != TREE_SYMLINK &&
	    frame.type != TREE_HARD_LINK)
		return tree_garbled(err, "a frame that is not part of a tree");
	const char *name = reader_string(&frame.payload);
	uint32_t mode = reader_u32(&frame.payload);

	entry->mode = mode & (copy->keep_setuid ? 07777 : 01777);
	entry->is_implied = mode & IMPLIED_BIT;
	entry->modified.tv_sec = (time_t)reader_u64(&frame.payload);
	entry->modified.tv_nsec = (long)(reader_u32(&frame.payload) % NS_PER_S);
	entry->target = reader_string(&frame.payload);
	if (frame.payload.failed)
		return tree_garbled(err, "an entry that is cut short");
	if (!is_root && !tree_take_name(entry->name, name, strlen(name)))
		return tree_garbled(err, "a name that would leave the destination");
	/* A link here would redirect the next copy to the same destination. */
	if (is_root && frame.type != TREE_FILE && frame.type != TREE_DIRECTORY)
		return tree_garbled(err, "a link in place of the file that was asked for");
	copy->entries++;
	return 0;
}

int tree_receive_contents(struct tree_copy *copy, int fd, const char *name, struct error *err)
{
	struct frame frame;

	do {
		if (tree_next_frame(copy, &frame, err) < 0)
			return -1;
		if (frame.type != TREE_DATA)
			return tree_garbled(err, "a file without its end");
		if (io_write_all(fd, frame.payload.data, frame.payload.size_bytes) < 0)
			return error_sys(err, "cannot write %s", name);
		copy->bytes += frame.payload.size_bytes;
		if (copy->progress)
			copy->progress(copy);
	} while (frame.payload.size_bytes);
	return 0;
}

int tree_receive_end(struct tree_copy *copy, struct error *err)
{
	struct frame frame;

	if (tree_next_frame(copy, &frame, err) < 0)
		return -1;
	copy->skipped += reader_u32(&frame.payload);
	return frame.type == TREE_END ? 0 : tree_garbled(err, "more than was asked for");
}
