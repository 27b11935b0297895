/* Turns an input into a guest's steps. It keeps no account of the rings, so any step can follow. */
#include "tests/fuzz/machine.h"

#include <sys/mman.h>

/* Low memory has each queue's rings, then slots for requests. Buffers may also lie high. */
#define QUEUE_BYTES (8 * KIB)
#define AVAIL_OFFSET (4 * KIB)
#define USED_OFFSET (5 * KIB)
#define SLOTS (VIRTIO_MAX_QUEUES * QUEUE_BYTES)
#define SLOT_BYTES 256
#define SLOT_COUNT 32
#define LOW_BYTES (SLOTS + SLOT_COUNT * SLOT_BYTES)
#define HIGH_ADDRESS (4 * GIB)
#define HIGH_BYTES (128 * KIB)
#define MAX_PARTS 5

struct device_host machine;
struct device *machine_device;
static struct loop loop;
static uint8_t *low;
static unsigned warning_count;
static struct {
	unsigned queue_size, slots_used;
	uint16_t descriptors_used[VIRTIO_MAX_QUEUES];
	bool paused;
} guest;

static void count_warning(void *context, const char *text)
{
	(void)context;
	REQUIRE(fuzz_is_printable(text, strlen(text)) && ++warning_count == 1);
}

/* Between pages that fault, since the kernel's accesses are hidden from ASan. */
static uint8_t *map_ram(size_t size_bytes)
{
	size_t guard_bytes = 64 * KIB;
	uint8_t *all = mmap(NULL, size_bytes + 2 * guard_bytes, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(mprotect(all + guard_bytes, size_bytes, PROT_READ | PROT_WRITE) == 0);
	return all + guard_bytes;
}

void machine_set_up(void)
{
	low = map_ram(LOW_BYTES);
	machine = (struct device_host){
		.memory.regions = {{0, LOW_BYTES, low},
				   {HIGH_ADDRESS, HIGH_BYTES, map_ram(HIGH_BYTES)}},
		.loop = &loop,
		.warn = count_warning,
		.interrupt = fuzz_ignore_interrupt};
	REQUIRE_OK(loop_init(&loop, &fuzz_err));
}

static void set(uint64_t offset, uint64_t value)
{
	machine_device->ops->write(machine_device, offset, 4, value);
}

static void start(struct reader *input)
{
	const struct virtio *virtio = CONTAINER_OF(machine_device, struct virtio, device);
	uint64_t features = virtio->offered_features & ~(uint64_t)reader_u32(input);
	const uint32_t agreed = VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK;

	set(VIRTIO_MMIO_STATUS, 0);
	memset(low, 0, SLOTS);
	guest.queue_size = virtio->ops->queue_size >> reader_u8(input) % 8;
	guest.queue_size += !guest.queue_size;
	set(VIRTIO_MMIO_DRIVER_FEATURES, features);
	set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	set(VIRTIO_MMIO_DRIVER_FEATURES, features >> 32);
	set(VIRTIO_MMIO_STATUS, agreed);
	for (uint32_t queue = 0; queue < virtio->ops->queue_count; queue++) {
		set(VIRTIO_MMIO_QUEUE_SEL, queue);
		set(VIRTIO_MMIO_QUEUE_NUM, guest.queue_size);
		set(VIRTIO_MMIO_QUEUE_DESC_LOW, queue * QUEUE_BYTES);
		set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, queue * QUEUE_BYTES + AVAIL_OFFSET);
		set(VIRTIO_MMIO_QUEUE_USED_LOW, queue * QUEUE_BYTES + USED_OFFSET);
		set(VIRTIO_MMIO_QUEUE_READY, 1);
	}
	set(VIRTIO_MMIO_STATUS, agreed | VIRTIO_CONFIG_S_DRIVER_OK);
	REQUIRE(virtio_running(virtio));
}

/* Links the buffers in the queue's own table, or in an indirect one, and publishes them. */
static void publish(struct reader *input, unsigned queue, struct vring_desc *chain, size_t count,
		    uint64_t table_address)
{
	struct vring_desc *table = (void *)(low + queue * QUEUE_BYTES);
	struct vring_avail *avail = (void *)(low + queue * QUEUE_BYTES + AVAIL_OFFSET);
	uint16_t mask = guest.queue_size - 1, head = guest.descriptors_used[queue] & mask;

	for (size_t i = 0; i + 1 < count; i++) {
		chain[i].flags |= VRING_DESC_F_NEXT;
		chain[i].next = table_address ? i + 1 : (head + i + 1) & mask;
	}
	fuzz_damage(input, chain, count * sizeof(*chain));
	if (table_address) {
		memcpy(low + table_address, chain, count * sizeof(*chain));
		*chain = (struct vring_desc){table_address, count * sizeof(*chain),
					     VRING_DESC_F_INDIRECT, 0};
		count = 1;
	}
	for (size_t i = 0; i < count; i++)
		table[guest.descriptors_used[queue]++ & mask] = chain[i];
	avail->ring[avail->idx++ & mask] = head;
	set(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

static void offer(const struct subject *subject, struct reader *input, bool with_header)
{
	static const uint32_t sizes[] = {512, 1,    4096, 0,	 8,	    45,
					 100, 1024, 3584, 65536, HIGH_BYTES};
	uint8_t shape = reader_u8(input), queue = shape % 4 % VIRTIO_MAX_QUEUES;
	uint64_t slot = SLOTS + guest.slots_used++ % SLOT_COUNT * SLOT_BYTES;
	unsigned readable = with_header ? (shape >> 2) % 4 % 3 : 0, writable = (shape >> 4) % 4 % 3;
	struct vring_desc chain[MAX_PARTS] = {0}, copy[MAX_PARTS];
	AUTO_BUF struct buf header = {0};
	struct reader no_damage = {0};
	size_t count = 0;

	if (with_header && subject->header)
		subject->header(input, &header);
	if (buf_size(&header)) {
		fuzz_damage(input, buf_data(&header), buf_size(&header));
		memcpy(low + slot, buf_data(&header), buf_size(&header));
		chain[count++] = (struct vring_desc){slot, buf_size(&header), 0, 0};
	}
	for (unsigned i = 0; i < readable + writable; i++)
		chain[count++] = (struct vring_desc){HIGH_ADDRESS, FUZZ_PICK(input, sizes),
						     i < readable ? 0 : VRING_DESC_F_WRITE, 0};
	/* Many at once reach the caps. */
	for (unsigned times = shape & 0x80 ? 1 + reader_u8(input) % 80 : 1; times; times--) {
		publish(input, queue, memcpy(copy, chain, sizeof(chain)), MAX(count, 1),
			shape & 0x40 ? slot + SLOT_BYTES / 2 : 0);
		input = &no_damage;
	}
}

static void access_register(const struct subject *subject, struct reader *input, bool writing)
{
	uint8_t choice = reader_u8(input);
	uint64_t offset = choice & 0x80 ? reader_u16(input) % 4096 : choice * 4U;
	size_t size_bytes = choice & 0x80 ? 1 + choice % 8 : 4;

	if (!subject->is_virtio)
		offset = choice % 8;
	if (!writing)
		machine_device->ops->read(machine_device, offset, size_bytes);
	else if (subject->is_virtio)
		machine_device->ops->write(machine_device, offset, size_bytes, reader_u32(input));
	else
		for (unsigned times = choice == 0xf8 ? 4000 : 1, value = reader_u8(input); times;
		     times--)
			machine_device->ops->write(machine_device, offset, 1, value);
}

static void set_paused(bool paused)
{
	if (paused != guest.paused)
		(paused ? machine_device->ops->quiesce
			: machine_device->ops->resume)(machine_device);
	guest.paused = paused;
}

static void destroy(const struct subject *subject)
{
	machine_device->ops->destroy(machine_device);
	subject->close();
	warning_count = 0;
}

/* False if the state was refused, as only damaged state may be. */
static bool restore(const struct subject *subject, uint8_t variant, struct reader *input)
{
	AUTO_BUF struct buf saved = {0};

	set_paused(true);
	machine_device->ops->save(machine_device, &saved);
	destroy(subject);
	machine_device = subject->create(variant);

	struct reader state = {buf_data(&saved), buf_size(&saved), false};

	state.size_bytes -= reader_u8(input) % state.size_bytes;
	AUTO_FREE uint8_t *copy = fuzz_copy(state);

	fuzz_damage(input, copy, state.size_bytes);
	state.data = copy;
	return fuzz_may_fail(machine_device->ops->restore(machine_device, &state, &fuzz_err)) == 0;
}

static void scribble(struct reader *input)
{
	static const uint16_t places[] = {0, AVAIL_OFFSET, USED_OFFSET};
	size_t at = reader_u8(input) % 4 * QUEUE_BYTES;

	at += FUZZ_PICK(input, places);
	fuzz_damage(input, low + at, 1024);
}

static void take_step(const struct subject *subject, enum machine_step step, struct reader *input)
{
	if (step == STEP_START && subject->is_virtio)
		start(input);
	else if ((step == STEP_REQUEST || step == STEP_ROOM) && subject->is_virtio)
		offer(subject, input, step == STEP_REQUEST);
	else if (step == STEP_HOST)
		subject->act_as_host(input);
	else if (step == STEP_WRITE_REGISTER || step == STEP_READ_REGISTER)
		access_register(subject, input, step == STEP_WRITE_REGISTER);
	else if (step == STEP_SCRIBBLE)
		scribble(input);
	else
		loop_run_once(&loop, 0);
}

void machine_run(const struct subject *subject, struct reader *input)
{
	uint8_t variant = reader_u8(input);

	memset(&guest, 0, sizeof(guest));
	memset(low, 0, LOW_BYTES);
	guest.queue_size = 1;
	machine_device = subject->create(variant);
	while (fuzz_has_more(input)) {
		enum machine_step step = reader_u8(input) % STEP_COUNT;

		/* A paused guest does nothing, but the host goes on. */
		if (step != STEP_HOST && step != STEP_TURN)
			set_paused(step >= STEP_PAUSE);
		if (step != STEP_RESTORE)
			take_step(subject, step, input);
		else if (!restore(subject, variant, input))
			break;
	}
	destroy(subject);
}
