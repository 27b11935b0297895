/* The readers of files: kernels, images, disk layers, stored records and the log. */
#include <asm/bootparam.h>
#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/json.h"
#include "common/layer.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/state/journal.h"
#include "sandbox/state/store.h"
#include "tests/fuzz/fuzz.h"
#include "vmm/arch/x86_64/x86.h"

#define RAM_BYTES (2 * MIB)

static const struct store store = {".", "box"};
static int sandbox_fd;
static uint8_t *ram;

static void read_kernel(struct reader file)
{
	struct guest_memory memory = {.regions = {{0, RAM_BYTES, ram}}};
	AUTO_FREE void *kernel = fuzz_copy(file);
	struct boot_files files = {
		{kernel, file.size_bytes}, {kernel, file.size_bytes / 2}, "quiet"};
	struct x86_entry entry;

	if (fuzz_may_fail(x86_load(&memory, &files, &entry, &fuzz_err)) == 0)
		REQUIRE(entry.address >= X86_HIGH_MEMORY && entry.address < RAM_BYTES);
}

static void read_image(struct reader file)
{
	AUTO_CLOSE int fd = fuzz_file("image", file);

	fuzz_may_fail(image_check_root(fd, "image", GIB, &fuzz_err));
}

static void read_layer(struct reader file)
{
	AUTO_CLOSE int fd = fuzz_file("layer", file);
	struct layer_layout layout;

	REQUIRE(ftruncate(fd, file.size_bytes % 2 ? (off_t)file.size_bytes : (off_t)MIB) == 0);
	if (fuzz_may_fail(layer_read_layout(fd, &layout, &fuzz_err)) == 0)
		REQUIRE(layout.data_offset + layout.disk_bytes <= layout.bitmap_offset &&
			layout.bitmap_offset + layout.bitmap_bytes <= MIB &&
			layout.bitmap_bytes * 8 * LAYER_BLOCK_BYTES >= layout.disk_bytes);
}

static void read_record(struct reader file)
{
	AUTO_RECORD struct record record = {0};
	char path[PATH_MAX];

	close(fuzz_file(store_path(&store, STORE_SETTINGS, path), file));
	if (fuzz_may_fail(store_read_record(&store, STORE_SETTINGS, &record, &fuzz_err)) < 0)
		return;
	AUTO_FREE char *json = record_to_json(&record, &fuzz_err);

	for (const char *each = json; each && *each; each++)
		REQUIRE(*each == '\n' || (*each >= ' ' && !(*each & 0x80)));
}

/* Whatever a crash left in the log, the next entry can be read. */
static void read_log(struct reader file)
{
	bool last_is_new = false;
	struct journal journal;
	char path[PATH_MAX];
	tinyvm_event entry;
	uint64_t time_ns;

	close(fuzz_file(store_path(&store, STORE_LOG, path), file));
	journal_init(&journal, sandbox_fd, true);
	REQUIRE_OK(journal_append(&journal, JOURNAL_REMARK,
				  (struct reader){(uint8_t *)"new", 3, false}, &fuzz_err));
	close_fd(&journal.fd);
	struct journal_reader reader = {.fd = open(path, O_RDONLY)};

	while (journal_next(&reader, &time_ns, &entry, &fuzz_err) > 0)
		last_is_new = entry.type == TINYVM_STDERR && entry.size == 3 &&
			      !memcmp(entry.data, "new", 3);
	close(reader.fd);
	buf_free(&reader.in);
	REQUIRE(last_is_new);
}

enum kind {
	KERNEL,
	IMAGE,
	LAYER,
	RECORD,
	LOG
};

void fuzz_run(struct reader *input)
{
	static void (*const readers[])(struct reader) = {
		[KERNEL] = read_kernel, [IMAGE] = read_image, [LAYER] = read_layer,
		[RECORD] = read_record, [LOG] = read_log,
	};
	void (*read)(struct reader) = FUZZ_PICK(input, readers);

	read((struct reader){input->data, input->size_bytes, false});
}

static void seed(enum kind kind, const void *bytes, size_t size_bytes)
{
	buf_put_u8(&fuzz_draft, kind);
	buf_put(&fuzz_draft, bytes, size_bytes);
	fuzz_seed();
}

static void seed_from(enum kind kind, int fd)
{
	uint8_t start[256];

	seed(kind, start, (size_t)pread(fd, start, sizeof(start), 0));
	close(fd);
}

static void seed_kernels(void)
{
	static const struct elf {
		Elf64_Ehdr header;
		Elf64_Phdr segments[2];
		uint32_t note[5];
	} elf = {
		{ELFMAG "\2", .e_machine = EM_X86_64, .e_phoff = sizeof(Elf64_Ehdr), .e_phnum = 2},
		{{PT_NOTE, .p_offset = offsetof(struct elf, note), .p_filesz = sizeof(elf.note)},
		 {PT_LOAD, .p_paddr = MIB, .p_filesz = 64, .p_memsz = 4096}},
		{4, 4, 18, 'X' | 'e' << 8 | 'n' << 16, MIB},
	};
	static const struct boot_params bzimage = {.hdr = {.setup_sects = 1,
							   .header = 0x53726448,
							   .version = 0x20f,
							   .xloadflags = XLF_KERNEL_64,
							   .pref_address = MIB,
							   .initrd_addr_max = INT32_MAX,
							   .cmdline_size = 255}};

	seed(KERNEL, &elf, sizeof(elf));
	seed(KERNEL, &bzimage, 1600);
}

void fuzz_set_up(void)
{
	static const uint8_t ext4[1400] = {[1080] = 0x53, [1081] = 0xef};
	AUTO_RECORD struct record record = {0};
	struct journal journal;
	struct claim claim;

	ram = malloc(RAM_BYTES);
	REQUIRE_OK(store_claim(&store, true, &claim, &fuzz_err));
	sandbox_fd = claim.dir_fd;
	seed_kernels();
	seed(IMAGE, ext4, sizeof(ext4));

	int layer_fd = open("layer", O_RDWR | O_CREAT, 0600);

	REQUIRE_OK(layer_format(layer_fd, 64 * KIB, &fuzz_err));
	seed_from(LAYER, layer_fd);

	record_add(&record, RECORD_TEXT, "a.b", "\"\xc3\xa9\n");
	record_add(&record, RECORD_ITEM, "list", "1");
	record_add_number(&record, "a.c", 12);
	REQUIRE_OK(store_write_record(sandbox_fd, STORE_SETTINGS, &record, &fuzz_err));
	seed_from(RECORD, openat(sandbox_fd, STORE_SETTINGS, O_RDONLY));

	journal_init(&journal, sandbox_fd, false);
	for (int type = LINK_SESSION_STARTED; type <= LINK_SESSION_ENDED; type++)
		REQUIRE_OK(journal_append(&journal, type, record_reader(&record), &fuzz_err));
	close_fd(&journal.fd);
	seed_from(LOG, openat(sandbox_fd, STORE_LOG, O_RDONLY));
}
