/* The MMIO transport: registers, the status sequence and saved state. */
#include "tests/devices/probe_device.h"

static struct virtio *virtio;

static void setup(void)
{
	driver_init();
	virtio = probe_create();
	driver.device = &virtio->device;
	probe_notified = 0;
}

static uint64_t read_config(uint64_t offset, size_t size_bytes)
{
	return driver.device->ops->read(driver.device, VIRTIO_MMIO_CONFIG + offset, size_bytes);
}

TEST(the_device_says_what_it_is)
{
	assert_int_equal(driver_get(VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
	assert_int_equal(driver_get(VIRTIO_MMIO_VERSION), 2);
	assert_int_equal(driver_get(VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_RNG);
	assert_int_equal(driver_get(VIRTIO_MMIO_DEVICE_FEATURES),
			 DRIVER_INDIRECT | DRIVER_EVENT_IDX);
	for (uint32_t select = 1; select < 4; select++) {
		driver_set(VIRTIO_MMIO_DEVICE_FEATURES_SEL, select);
		assert_int_equal(driver_get(VIRTIO_MMIO_DEVICE_FEATURES), select == 1);
	}
}

TEST(a_legacy_driver_or_an_unoffered_feature_is_refused)
{
	driver_set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK);
	assert_int_equal(driver_get(VIRTIO_MMIO_STATUS), VIRTIO_CONFIG_S_DRIVER);
	driver_negotiate(VIRTIO_FEATURE(VIRTIO_F_RING_PACKED));
	assert_false(driver_get(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK);
}

TEST(nothing_can_be_set_up_or_started_before_the_features_are_agreed)
{
	driver_add_queue(0, 8);
	assert_false(driver_get(VIRTIO_MMIO_QUEUE_READY));
	driver_set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
	assert_int_equal(driver_get(VIRTIO_MMIO_STATUS), 0);
}

TEST(a_notification_waits_for_the_driver_to_be_ready)
{
	driver_negotiate(0);
	driver_add_queue(0, 8);
	driver_publish(0, 0);
	driver_run();
	assert_int_equal(probe_notified, 0);
	driver_set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
	driver_run();
	assert_int_equal(probe_notified, 1);
}

TEST(features_status_and_queue_settings_are_frozen_once_active)
{
	driver_start(virtio, 0, 8);
	const struct virtq before = virtio->queues[1];

	driver_set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 0);
	driver_set(VIRTIO_MMIO_DRIVER_FEATURES, DRIVER_EVENT_IDX);
	driver_set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	driver_set(VIRTIO_MMIO_QUEUE_READY, 0);
	driver_add_queue(1, 256);
	assert_true(virtio_running(virtio));
	assert_false(virtio_has(virtio, VIRTIO_RING_F_EVENT_IDX));
	assert_int_equal(virtio->queues[1].size, 8);
	assert_ptr_equal(virtio->queues[1].used, before.used);
	assert_int_equal(virtio->queues[1].used_address, before.used_address);
}

TEST(a_queue_of_a_bad_size_alignment_or_place_is_refused)
{
	static const uint32_t settings[][2] = {
		{VIRTIO_MMIO_QUEUE_NUM, 0},
		{VIRTIO_MMIO_QUEUE_NUM, 6},
		{VIRTIO_MMIO_QUEUE_NUM, 512},
		{VIRTIO_MMIO_QUEUE_NUM, 0x10008},
		{VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
		{VIRTIO_MMIO_QUEUE_AVAIL_LOW, 1},
		{VIRTIO_MMIO_QUEUE_USED_LOW, 2},
		{VIRTIO_MMIO_QUEUE_DESC_HIGH, 1},
		/* These two leave room for all but the event index. */
		{VIRTIO_MMIO_QUEUE_AVAIL_LOW, DRIVER_RAM_BYTES - 20},
		{VIRTIO_MMIO_QUEUE_USED_LOW, DRIVER_RAM_BYTES - 68},
	};

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		driver_negotiate(0);
		driver_set(VIRTIO_MMIO_QUEUE_NUM, 8);
		driver_set(settings[i][0], settings[i][1]);
		driver_set(VIRTIO_MMIO_QUEUE_READY, 1);
		assert_false(driver_get(VIRTIO_MMIO_QUEUE_READY));
		assert_true(driver_needs_reset());
	}
}

TEST(a_queue_that_does_not_exist_can_be_neither_selected_nor_notified)
{
	static const uint32_t numbers[] = {2, VIRTIO_MAX_QUEUES, 0x10000, 0x80000000, UINT32_MAX};

	driver_start(virtio, 0, 8);
	probe_notified = 0;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		driver_set(VIRTIO_MMIO_QUEUE_SEL, numbers[i]);
		driver_set(VIRTIO_MMIO_QUEUE_NUM, 8);
		driver_set(VIRTIO_MMIO_QUEUE_READY, 1);
		driver_set(VIRTIO_MMIO_QUEUE_NOTIFY, numbers[i]);
		assert_int_equal(driver_get(VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
	}
	driver_run();
	assert_int_equal(probe_notified, 0);
}

TEST(a_config_read_must_end_inside_the_config)
{
	assert_int_equal(read_config(9, 1), '9');
	assert_int_equal(read_config(2, 8) >> 56, '9');
	assert_int_equal(read_config(9, 2), 0);
	assert_int_equal(read_config(10, 1), 0);
	assert_int_equal(read_config(UINT64_MAX - VIRTIO_MMIO_CONFIG, 8), 0);
	driver_set(VIRTIO_MMIO_CONFIG, 0);
	assert_int_equal(read_config(0, 1), '0');
}

TEST(registers_ignore_any_width_but_four_bytes)
{
	driver_start(virtio, 0, 8);
	driver.device->ops->write(driver.device, VIRTIO_MMIO_STATUS, 1, 0);
	driver.device->ops->write(driver.device, VIRTIO_MMIO_STATUS + 1, 4, 0);
	assert_true(virtio_running(virtio));
	assert_int_equal(driver.device->ops->read(driver.device, VIRTIO_MMIO_STATUS, 8), 0);
}

TEST(a_late_acknowledgement_leaves_an_interrupt_that_was_raised_after_the_read)
{
	virtio_interrupt(virtio, VIRTIO_MMIO_INT_VRING);
	assert_int_equal(driver_get(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
	virtio_interrupt(virtio, VIRTIO_MMIO_INT_VRING);
	driver_set(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	assert_int_equal(driver_get(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
	driver_set(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	assert_int_equal(driver_get(VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

TEST(an_acknowledgement_clears_only_its_own_reason)
{
	virtio_interrupt(virtio, VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG);
	driver_get(VIRTIO_MMIO_INTERRUPT_STATUS);
	driver_set(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	assert_int_equal(driver_get(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
}

TEST(a_quiesced_device_is_left_alone_and_catches_up_at_resume)
{
	driver_start(virtio, 0, 8);
	probe_notified = 0;
	driver.device->ops->quiesce(driver.device);
	driver_publish(0, 0);
	driver_run();
	assert_int_equal(probe_notified, 0);
	assert_null(virtq_pop(&virtio->queues[0]));
	driver.device->ops->resume(driver.device);
	driver_run();
	assert_true(probe_notified);
	assert_non_null(virtq_pop(&virtio->queues[0]));
}

static int restore_and_use(const uint8_t *state, size_t size_bytes)
{
	struct virtio *fresh = probe_create();
	struct device *device = &fresh->device;
	int result = device->ops->restore(device, &(struct reader){state, size_bytes, false},
					  &check_err);

	if (result == 0) {
		device->ops->resume(device);
		virtq_pop(&fresh->queues[0]);
		virtq_publish(&fresh->queues[0]);
	}
	device->ops->destroy(device);
	return result;
}

TEST(saved_state_that_is_cut_short_is_refused_and_noise_does_no_harm)
{
	AUTO_BUF struct buf saved = {0};

	driver_start(virtio, DRIVER_EVENT_IDX, 8);
	driver.device->ops->save(driver.device, &saved);
	for (size_t size = 0; size < buf_size(&saved); size++)
		assert_fails(restore_and_use(buf_data(&saved), size), "damaged");
	FOR_SEEDS (500) {
		uint8_t *byte = buf_data(&saved) + random_below(buf_size(&saved)), before = *byte;

		random_fill(byte, 1);
		restore_and_use(buf_data(&saved), buf_size(&saved));
		*byte = before;
	}
	assert_ok(restore_and_use(buf_data(&saved), buf_size(&saved)));
}

TEST(after_any_register_noise_a_reset_gives_a_working_device)
{
	FOR_SEEDS (50) {
		driver_negotiate(0);
		for (int i = 0; i < 500; i++) {
			uint64_t offset = random_below(0x120) & (random_below(8) ? ~3U : ~0U);
			size_t size_bytes = random_below(4) ? 4 : 1 + random_below(8);

			driver.device->ops->read(driver.device, offset, size_bytes);
			driver.device->ops->write(driver.device, offset, size_bytes,
						  random_below(UINT64_C(2) << random_below(32)));
			virtq_pop(&virtio->queues[random_below(2)]);
		}
		driver_start(virtio, 0, 8);
		DRIVER_OFFER(0, {driver.ram, 1, true});
		assert_non_null(virtq_pop(&virtio->queues[0]));
	}
}

int main(void)
{
	return check_run(setup, driver_destroy);
}
