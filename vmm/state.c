/* Writes and reads a machine's state file, which docs/formats.md specifies. */
#include <string.h>

#include "common/frame.h"
#include "common/io.h"
#include "devices/blk.h"
#include "vmm/arch.h"

#define MAGIC "TVMMACHN"
#define MAGIC_BYTES 8
#define VERSION 1
#define MAX_BYTES (64 * MIB)
#define DAMAGED "the saved machine's state is damaged"

enum section {
	SECTION_MACHINE = 1,
	SECTION_MEMORY = 2,
	SECTION_CPUS = 3,
	SECTION_DEVICE = 4,
};

/* The serial port, then the virtio devices; NULL after the last. */
static struct device *device_at(const struct vm *vm, size_t index)
{
	if (!index)
		return vm->serial;
	return index <= vm->virtio_count ? &vm->virtio[index - 1]->device : NULL;
}

static int put_sections(struct vm *vm, const uint8_t *used, struct buf *out)
{
	size_t begun = frame_begin(out, SECTION_MACHINE);
	struct device *device;

	buf_put_string(out, arch_name);
	buf_put_u32(out, vm->vcpu_count);
	buf_put_u64(out, vm->memory.size_bytes);
	buf_put_u32(out, (uint32_t)vm->virtio_count);
	frame_end(out, begun);
	frame_put(out, SECTION_MEMORY, used, vm->memory.chunk_count);
	for (size_t i = 0; (device = device_at(vm, i)); i++) {
		begun = frame_begin(out, SECTION_DEVICE);
		device->ops->save(device, out);
		frame_end(out, begun);
	}
	errno = EIO;
	return out->failed ? -1 : 0;
}

int state_save(struct vm *vm, const int fds[MONITOR_SAVE_FDS], uint8_t *used)
{
	struct disk *root = blk_disk(vm->virtio[0]);
	int frozen_fd = fds[MONITOR_SAVE_FROZEN];
	AUTO_BUF struct buf cpus = {0}, out = {0};
	size_t begun = frame_begin(&cpus, SECTION_CPUS);

	buf_put(&out, MAGIC, MAGIC_BYTES);
	buf_put_u32(&out, VERSION);
	/* The CPUs come first, because KVM may keep part of their state in guest memory. */
	if (arch_save(vm, &cpus) < 0 ||
	    memory_save(&vm->memory, fds[MONITOR_SAVE_MEMORY], used) < 0 ||
	    (frozen_fd < 0 ? disk_flush_now(root) : disk_freeze(root, frozen_fd)) < 0)
		return -1;
	frame_end(&cpus, begun);
	out.failed |= cpus.failed;
	if (put_sections(vm, used, &out) < 0 ||
	    io_write_all(fds[MONITOR_SAVE_STATE], buf_data(&out), buf_size(&out)) < 0)
		return -1;
	return io_write_all(fds[MONITOR_SAVE_STATE], buf_data(&cpus), buf_size(&cpus));
}

/* A section that is missing reads as one that has failed. */
static struct reader next_section(struct buf *in, enum section type)
{
	struct error ignored;
	struct frame frame;

	if (frame_next(in, MAX_BYTES, &frame, &ignored) > 0 && frame.type == type)
		return frame.payload;
	return (struct reader){.failed = true};
}

static int check_all_read(const struct reader *section, struct error *err)
{
	return section->failed || section->size_bytes ? error_set(err, EINVAL, DAMAGED) : 0;
}

static int read_file(int fd, struct buf *in, struct error *err)
{
	ssize_t got;

	while ((got = buf_read(in, fd, 64 * KIB)) > 0 && buf_size(in) <= MAX_BYTES)
		;
	if (got < 0)
		return error_sys(err, "cannot read the saved machine's state");
	struct reader header = {.data = buf_data(in), .size_bytes = buf_size(in)};
	const char *magic = reader_bytes(&header, MAGIC_BYTES);
	uint32_t version = reader_u32(&header);

	if (got || header.failed || memcmp(magic, MAGIC, MAGIC_BYTES) != 0)
		return error_set(err, EINVAL, DAMAGED);
	if (version != VERSION)
		return error_set(
			err, ENOTSUP,
			"the saved machine's state has format version %u; use a newer tinyvm",
			version);
	buf_consume(in, MAGIC_BYTES + sizeof(version));
	return 0;
}

static int check_machine(const struct vm *vm, struct reader section, struct error *err)
{
	const char *arch = reader_string(&section);
	uint32_t cpu_count = reader_u32(&section);
	uint64_t memory_bytes = reader_u64(&section);
	uint32_t virtio_count = reader_u32(&section);

	if (check_all_read(&section, err) < 0)
		return -1;
	if (strcmp(arch, arch_name) != 0)
		return error_set(err, ENOTSUP,
				 "the machine was saved on %.20s, and this host is %s", arch,
				 arch_name);
	if (cpu_count != vm->vcpu_count || memory_bytes != vm->memory.size_bytes ||
	    virtio_count != vm->virtio_count)
		return error_set(
			err, EINVAL,
			"the saved machine has other CPUs, memory or devices than its settings");
	return 0;
}

int state_restore(struct vm *vm, int state_fd, int memory_fd, struct error *err)
{
	AUTO_BUF struct buf in = {0};
	struct device *device;

	if (read_file(state_fd, &in, err) < 0 ||
	    check_machine(vm, next_section(&in, SECTION_MACHINE), err) < 0)
		return -1;
	struct reader section = next_section(&in, SECTION_MEMORY);
	const uint8_t *used = reader_bytes(&section, vm->memory.chunk_count);

	if (check_all_read(&section, err) < 0)
		return -1;
	if (memory_map(&vm->memory, memory_fd, used) < 0)
		return error_sys(err, "cannot map the saved machine's memory");
	for (size_t i = 0; (device = device_at(vm, i)); i++) {
		section = next_section(&in, SECTION_DEVICE);
		if (device->ops->restore(device, &section, err) < 0 ||
		    check_all_read(&section, err) < 0)
			return -1;
	}
	section = next_section(&in, SECTION_CPUS);
	if (arch_restore(vm, &section, err) < 0 && !section.failed)
		return -1;
	return buf_size(&in) ? error_set(err, EINVAL, DAMAGED) : check_all_read(&section, err);
}
