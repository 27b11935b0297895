/* Keeps the stand-in addresses, the placeholders' seed and the CA in a file that only grows. */
#include "services/broker/state.h"

#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/io.h"

#define MAGIC "TVMBROKR"
#define MAGIC_BYTES (sizeof(MAGIC) - 1)
#define VERSION 1
#define MAX_FILE_BYTES (4 * MIB)
#define FIRST_STAND_IN (BROKER_STAND_IN_NETWORK + 1)

enum record_kind {
	RECORD_AUTHORITY = 1,
	RECORD_NAME = 2
};

static int append(struct state *state, const struct buf *bytes, struct error *err)
{
	if (bytes->failed ||
	    io_pwrite_all(state->fd, buf_data(bytes), buf_size(bytes), state->size_bytes) < 0) {
		error_format_errno(err, "cannot write the sandbox's network state");
		/* A shorter record written over this one would leave its tail behind. */
		(void)!ftruncate(state->fd, (off_t)state->size_bytes);
		return -1;
	}
	state->size_bytes += buf_size(bytes);
	return 0;
}

static int append_record(struct state *state, enum record_kind kind, const void *data,
			 size_t size_bytes, struct error *err)
{
	AUTO_BUF struct buf record = {0};

	buf_put_u8(&record, (uint8_t)kind);
	buf_put_u32(&record, (uint32_t)size_bytes);
	buf_put(&record, data, size_bytes);
	return append(state, &record, err);
}

static int begin_file(struct state *state, struct error *err)
{
	AUTO_BUF struct buf header = {0};

	if (getrandom(state->seed, sizeof(state->seed), 0) != sizeof(state->seed))
		return error_sys(err, "cannot get random bytes");
	buf_put(&header, MAGIC, MAGIC_BYTES);
	buf_put_u32(&header, VERSION);
	buf_put(&header, state->seed, sizeof(state->seed));
	return append(state, &header, err);
}

static bool load_record(struct state *state, uint8_t kind, const char *data, size_t size_bytes)
{
	char name[RULE_NAME_BYTES];

	if (kind == RECORD_AUTHORITY && !buf_size(&state->authority)) {
		buf_put(&state->authority, data, size_bytes);
		return !state->authority.failed;
	}
	if (kind != RECORD_NAME || state->name_count == STATE_MAX_NAMES ||
	    !rule_canonical_name(name, data, size_bytes))
		return false;
	state->names[state->name_count] = strdup(name);
	return state->names[state->name_count++];
}

static int load(struct state *state, struct reader *reader, struct error *err)
{
	size_t file_bytes = reader->size_bytes;
	const void *magic = reader_bytes(reader, MAGIC_BYTES);
	uint32_t version = reader_u32(reader);
	const void *seed = reader_bytes(reader, sizeof(state->seed));

	if (!seed || memcmp(magic, MAGIC, MAGIC_BYTES) != 0)
		return error_set(err, EINVAL, "the sandbox's network state is damaged");
	if (version != VERSION)
		return error_set(err, EINVAL, "the sandbox's network state needs a newer tinyvm");
	memcpy(state->seed, seed, sizeof(state->seed));
	for (;;) {
		state->size_bytes = file_bytes - reader->size_bytes;
		uint8_t kind = reader_u8(reader);
		uint32_t size_bytes = reader_u32(reader);
		const char *data = reader_bytes(reader, size_bytes);

		/* A crash, or a copy made during a write, leaves a short or zeroed last record. */
		if (reader->failed || !kind)
			break;
		if (!load_record(state, kind, data, size_bytes))
			return error_set(err, EINVAL, "the sandbox's network state is damaged");
	}
	if (state->size_bytes < file_bytes && ftruncate(state->fd, (off_t)state->size_bytes) < 0)
		return error_sys(err, "cannot repair the sandbox's network state");
	return 0;
}

int state_open(struct state *state, int fd, struct error *err)
{
	struct stat status;

	*state = (struct state){.fd = fd};
	if (fchmod(fd, S_IRUSR | S_IWUSR) < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "cannot use the sandbox's network state");
	if (!status.st_size)
		return begin_file(state, err);
	size_t size_bytes = MIN((size_t)status.st_size, MAX_FILE_BYTES);
	AUTO_BUF struct buf file = {0};
	uint8_t *bytes = buf_reserve(&file, size_bytes);

	if (!bytes || io_pread_all(fd, bytes, size_bytes, 0) < 0)
		return error_sys(err, "cannot read the sandbox's network state");
	return load(state, &(struct reader){.data = bytes, .size_bytes = size_bytes}, err);
}

void state_close(struct state *state)
{
	buf_free(&state->authority);
	while (state->name_count)
		free(state->names[--state->name_count]);
}

int state_store_authority(struct state *state, const struct buf *authority, struct error *err)
{
	buf_put(&state->authority, buf_data(authority), buf_size(authority));
	return append_record(state, RECORD_AUTHORITY, buf_data(authority), buf_size(authority),
			     err);
}

static int add_name(struct state *state, const char *name, struct error *err)
{
	char *copy = strdup(name);

	if (!copy)
		return error_sys(err, "cannot remember a name");
	if (append_record(state, RECORD_NAME, name, strlen(name), err) < 0) {
		free(copy);
		return -1;
	}
	state->names[state->name_count++] = copy;
	return 0;
}

int state_stand_in(struct state *state, const char *name, size_t max_names, struct in_addr *address,
		   struct error *err)
{
	uint32_t i = 0;

	while (i < state->name_count && strcmp(state->names[i], name) != 0)
		i++;
	if (i == state->name_count && i >= MIN(max_names, (size_t)STATE_MAX_NAMES))
		return error_set(err, ENOSPC, "the sandbox has looked up too many names");
	if (i == state->name_count && add_name(state, name, err) < 0)
		return -1;
	address->s_addr = htonl(FIRST_STAND_IN + i);
	return 0;
}

const char *state_name_of(const struct state *state, struct in_addr address)
{
	uint32_t index = ntohl(address.s_addr) - FIRST_STAND_IN;

	return index < state->name_count ? state->names[index] : NULL;
}
