/* A saved machine: its state file, up to the calls to KVM, and its manifest with the settings. */
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/io.h"
#include "devices/balloon.h"
#include "devices/serial.h"
#include "devices/vsock.h"
#include "sandbox/state/saved_machine.h"
#include "tests/fuzz/fuzz.h"
#include "vmm/arch/x86_64/x86.h"

#define RAM_BYTES MEMORY_CHUNK_BYTES

enum kind {
	STATE,
	MANIFEST,
	SEALED_MANIFEST,
	KIND_COUNT
};

static struct vm vm = {.fd = -1, .vcpus = {{&vm, 0, -1}, {&vm, 1, -1}}, .vcpu_count = 2};
static struct store store = {".", "saved", .is_snapshot = true};
static struct claim claim;
static struct buf sound_state;
static int memory_fd, console_fd;
static unsigned calls_until_refusal;

/* Stands for KVM, and reads as much of each argument as it would. */
int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	static uint8_t copy[sizeof(struct x86_cpuid)];
	struct x86_cpuid *cpuid = argument;

	REQUIRE(fd == -1);
	if (_IOC_DIR(request) & _IOC_WRITE)
		memcpy(copy, argument, _IOC_SIZE(request));
	if (!--calls_until_refusal) {
		errno = EINVAL;
		return -1;
	}
	if (request == KVM_SET_CPUID2)
		REQUIRE(cpuid->list.nent <= X86_MAX_LEAVES);
	if (request == KVM_GET_CPUID2) {
		cpuid->list.nent = 2;
		cpuid->leaves[0] = (struct kvm_cpuid_entry2){.ebx = 'A'};
		cpuid->leaves[1] = (struct kvm_cpuid_entry2){.function = 1, .ecx = 1};
	}
	return request == KVM_GET_TSC_KHZ ? 1000000
					  : request == KVM_GET_MSRS || request == KVM_SET_MSRS ||
						    request == KVM_CHECK_EXTENSION;
}

/* The sound state is of a machine with no disk, whose memory is all in use. */
int __wrap_disk_flush_now(void *disk)
{
	return !disk;
}

int __wrap_memory_save(const struct memory *memory, int fd, uint8_t *used)
{
	(void)fd;
	memset(used, 1, memory->chunk_count);
	return 0;
}

static void ignore_warning(void *context, const char *text)
{
	(void)context;
	(void)text;
}

static void create_devices(void)
{
	vm.serial = serial_create(&vm.host, console_fd, &fuzz_err);
	vm.virtio[0] = vsock_create(&vm.host, MONITOR_GUEST_CID, NULL, &fuzz_err);
	vm.virtio[1] = balloon_create(&vm.host, NULL, &fuzz_err);
	vm.virtio_count = 2;
	REQUIRE(vm.serial && vm.virtio[0] && vm.virtio[1]);
}

static void destroy_devices(void)
{
	vm.serial->ops->destroy(vm.serial);
	for (size_t i = 0; i < vm.virtio_count; i++)
		vm.virtio[i]->device.ops->destroy(&vm.virtio[i]->device);
}

/* The file is larger than an input, so an input is a list of changes to a sound one. */
static void restore_state(struct reader *input)
{
	AUTO_BUF struct buf state = {0};
	bool is_sound = !input->size_bytes;

	calls_until_refusal = reader_u8(input);
	buf_put(&state, buf_data(&sound_state), buf_size(&sound_state));
	while (fuzz_has_more(input)) {
		uint8_t choice = reader_u8(input);
		size_t at =
			(choice & 1 ? reader_u8(input) * 2U : reader_u16(input)) % buf_size(&state);
		struct reader piece = fuzz_piece(input);

		if (choice < 0xf8)
			memcpy(buf_data(&state) + at, piece.data,
			       MIN(piece.size_bytes, buf_size(&state) - at));
		else if (choice < 0xfc)
			state.end = state.start + at + 1;
		else
			buf_put(&state, piece.data, piece.size_bytes);
	}
	AUTO_CLOSE int fd =
		fuzz_file("state", (struct reader){buf_data(&state), buf_size(&state), false});

	create_devices();
	REQUIRE(fuzz_may_fail(state_restore(&vm, fd, memory_fd, &fuzz_err)) == 0 || !is_sound);
	destroy_devices();
}

static void read_manifest(void)
{
	AUTO_RECORD struct record manifest = {0};
	tinyvm_config settings = {0}, given = {0};

	REQUIRE_OK(tinyvm_config_set(&given, "allow", "a.test", &fuzz_err));
	if (fuzz_may_fail(saved_read(&store, &manifest, &settings, &fuzz_err)) == 0) {
		fuzz_may_fail(saved_check(&store, &manifest, true, &fuzz_err));
		fuzz_may_fail(saved_settings_check(&settings, &given, &fuzz_err));
		fuzz_may_fail(saved_settings_clone(&settings, &given, &fuzz_err));
	}
	config_clear(&settings);
	config_clear(&given);
}

void fuzz_run(struct reader *input)
{
	enum kind kind = reader_u8(input) % KIND_COUNT;
	AUTO_RECORD struct record entries = {0};
	char path[PATH_MAX];

	if (kind == STATE) {
		restore_state(input);
	} else if (kind == MANIFEST) {
		close(fuzz_file(store_path(&store, STORE_MANIFEST, path), *input));
		read_manifest();
	} else if (record_add_all(&entries, "", *input)) {
		/* Whoever can change a manifest can also make its hash right. */
		REQUIRE_OK(saved_seal(claim.dir_fd, SAVED_SNAPSHOT, &entries, &fuzz_err));
		read_manifest();
	}
}

static void set_up_machine(void)
{
	int other_end;
	AUTO_CLOSE int state_fd = fuzz_file("state", (struct reader){0});

	memory_fd = fuzz_file("memory", (struct reader){0});
	REQUIRE(ftruncate(memory_fd, MONITOR_MEMORY_OFFSET + RAM_BYTES) == 0);
	fuzz_socket_pair(SOCK_STREAM, &console_fd, &other_end);
	REQUIRE_OK(loop_init(&vm.loop, &fuzz_err));
	REQUIRE_OK(memory_create(&vm.memory, RAM_BYTES, &fuzz_err));
	vm.host = (struct device_host){{{{0, RAM_BYTES, vm.memory.host}}},
				       &vm.loop,
				       ignore_warning,
				       .interrupt = fuzz_ignore_interrupt};
	create_devices();
	REQUIRE(state_save(&vm, (int[]){state_fd, -1, -1}, (uint8_t[MEMORY_MAX_CHUNKS]){0}) == 0);
	destroy_devices();
	REQUIRE(io_read_file(AT_FDCWD, "state", MIB, &sound_state) >= 0);
}

void fuzz_set_up(void)
{
	static const char *const files[] = {STORE_STATE, STORE_MEMORY, STORE_FROZEN, STORE_BASE};
	AUTO_RECORD struct record manifest = {0};
	char path[PATH_MAX];

	set_up_machine();
	FUZZ_DRAFT("\0");
	fuzz_seed();
	FUZZ_DRAFT("\0\0\1\x40\1\0\1");
	fuzz_seed();

	REQUIRE_OK(store_claim(&store, true, &claim, &fuzz_err));
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		close(fuzz_file(store_path(&store, files[i], path),
				(struct reader){(const uint8_t *)"text", 4, false}));
	record_add(&manifest, RECORD_TEXT, "settings.mem", "128M");
	record_add(&manifest, RECORD_TEXT, "settings.net", "tap:a");
	record_add(&manifest, RECORD_ITEM, "settings.share", "/a:/b:ro");
	record_add(&manifest, RECORD_ITEM, "settings.allow", "a.test");
	record_add_number(&manifest, "settings.cpus", 2);
	record_add_number(&manifest, "size.broker", 1);
	buf_put_u8(&fuzz_draft, SEALED_MANIFEST);
	buf_put(&fuzz_draft, buf_data(&manifest.entries), buf_size(&manifest.entries));
	fuzz_seed();
	REQUIRE_OK(saved_seal(claim.dir_fd, SAVED_SNAPSHOT, &manifest, &fuzz_err));
	buf_put_u8(&fuzz_draft, MANIFEST);
	REQUIRE(io_read_file(claim.dir_fd, STORE_MANIFEST, MIB, &fuzz_draft) >= 0);
	fuzz_seed();
}
