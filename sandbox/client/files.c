/* Describes, lists, makes, renames and removes the guest's files. */
#include <string.h>

#include "sandbox/client/handle.h"

_Static_assert((int)TINYVM_FILE_FOLLOW == FILE_FOLLOW && (int)TINYVM_FILE_PARENTS == FILE_PARENTS &&
		       (int)TINYVM_FILE_RECURSIVE == FILE_RECURSIVE &&
		       (int)TINYVM_FILE_NO_REPLACE == FILE_NO_REPLACE &&
		       (int)TINYVM_FILE_APPEND == FILE_APPEND,
	       "the public flags go to the agent as they are");

int files_begin(struct agent_call *call, tinyvm *vm, uint16_t type, struct file_request fields,
		const tinyvm_config *config, struct error *err)
{
	AUTO_SPEC struct spec spec = {0};
	AUTO_BUF struct buf request = {0};

	if (spec_parse(&spec, config, err) < 0)
		return -1;
	size_t begun = frame_begin(&request, type);

	buf_put_string(&request, spec.user ? spec.user : "");
	buf_put_string(&request, spec.workdir ? spec.workdir : "");
	buf_put_string(&request, fields.path);
	buf_put_string(&request, fields.new_path ? fields.new_path : "");
	buf_put_u32(&request, fields.flags);
	buf_put_u32(&request, fields.mode);
	frame_end(&request, begun);
	return agent_call_begin(call, vm, &request, spec.timeout_ms, err);
}

/* 1 with the next file, whose strings last until the next call; or 0 after the last. */
static int next_file(struct agent_call *call, tinyvm_file_info *file, struct error *err)
{
	struct frame frame;
	struct reader *fields = &frame.payload;
	int found = agent_call_next(call, AGENT_FILE_INFO, &frame, err);

	if (found <= 0)
		return found;
	file->name = reader_string(fields);
	file->target = reader_string(fields);
	file->mode = reader_u32(fields);
	file->uid = reader_u32(fields);
	file->gid = reader_u32(fields);
	file->size = reader_u64(fields);
	file->modified_s = (int64_t)reader_u64(fields);
	file->modified_ns = (uint32_t)(reader_u32(fields) % NS_PER_S);
	if (fields->failed || strchr(file->name, '/'))
		return agent_call_garbled("a garbled description of a file", err);
	return 1;
}

static tinyvm_file_info *copy_to_block(tinyvm_file_info file, struct error *err)
{
	size_t name_bytes = strlen(file.name) + 1, target_bytes = strlen(file.target) + 1;
	tinyvm_file_info *block = malloc(sizeof(*block) + name_bytes + target_bytes);

	if (!block) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	char *strings = (char *)(block + 1);

	*block = file;
	block->name = memcpy(strings, file.name, name_bytes);
	block->target = memcpy(strings + name_bytes, file.target, target_bytes);
	return block;
}

tinyvm_file_info *tinyvm_file_stat(tinyvm *vm, const char *path, unsigned flags,
				   const tinyvm_config *config, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	struct file_request fields = {.path = path, .flags = flags};
	tinyvm_file_info file;

	if (files_begin(&call, vm, FILE_STAT, fields, config, err) < 0)
		return NULL;
	int found = next_file(&call, &file, err);

	if (!found)
		agent_call_garbled("no description of the file", err);
	return found > 0 ? copy_to_block(file, err) : NULL;
}

int tinyvm_file_list(tinyvm *vm, const char *path, tinyvm_file_fn *each, void *context,
		     const tinyvm_config *config, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	tinyvm_file_info file;
	int found;

	if (files_begin(&call, vm, FILE_LIST, (struct file_request){.path = path}, config, err) < 0)
		return -1;
	while ((found = next_file(&call, &file, err)) > 0) {
		if (!*file.name || !strcmp(file.name, ".") || !strcmp(file.name, ".."))
			return agent_call_garbled("a name that no file can have", err);
		if (each(context, &file))
			return 0;
	}
	return found;
}

static int change_file(tinyvm *vm, uint16_t type, struct file_request fields,
		       const tinyvm_config *config, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};

	return files_begin(&call, vm, type, fields, config, err) < 0
		       ? -1
		       : agent_call_await_done(&call, err);
}

int tinyvm_file_mkdir(tinyvm *vm, const char *path, unsigned flags, const tinyvm_config *config,
		      struct error *err)
{
	return change_file(vm, FILE_MKDIR, (struct file_request){.path = path, .flags = flags},
			   config, err);
}

int tinyvm_file_rename(tinyvm *vm, const char *path, const char *new_path, unsigned flags,
		       const tinyvm_config *config, struct error *err)
{
	struct file_request fields = {.path = path, .new_path = new_path, .flags = flags};

	return change_file(vm, FILE_RENAME, fields, config, err);
}

int tinyvm_file_remove(tinyvm *vm, const char *path, unsigned flags, const tinyvm_config *config,
		       struct error *err)
{
	return change_file(vm, FILE_REMOVE, (struct file_request){.path = path, .flags = flags},
			   config, err);
}
