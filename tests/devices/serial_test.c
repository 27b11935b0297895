/* The UART, between register accesses as Linux makes them and a socket that the test holds. */
#include <linux/serial_reg.h>
#include <sys/socket.h>

#include "devices/serial.h"
#include "tests/devices/driver.h"

static int device_fd, host_fd;
static char heard[MIB];

static void setup(void)
{
	driver_init();
	socket_pair(SOCK_STREAM, &device_fd, &host_fd);
	driver.device = serial_create(&driver.host, device_fd, &check_err);
	assert_non_null(driver.device);
	driver_run();
}

static void teardown(void)
{
	driver_destroy();
	close_fd(&device_fd);
	close_fd(&host_fd);
}

static void listen_for_input(void)
{
	driver_set(UART_IER, UART_IER_RDI);
	driver_set(UART_MCR, UART_MCR_RTS);
}

static size_t host_read_all(void)
{
	size_t size_bytes = 0;

	for (ssize_t got; (got = read(host_fd, heard + size_bytes, MIB - size_bytes)) > 0;
	     driver_run())
		size_bytes += (size_t)got;
	return size_bytes;
}

TEST(output_is_batched_and_arrives_unprompted)
{
	driver_set(UART_TX, 'h');
	driver_set(UART_TX, 'i');
	assert_int_equal(host_read_all(), 0);
	loop_run_once(&driver.loop, -1);
	assert_int_equal(host_read_all(), 2);
	assert_memory_equal(heard, "hi", 2);
}

TEST(a_slow_reader_holds_the_guest_back_and_then_wakes_it)
{
	size_t count = 0;

	while (driver_get(UART_LSR) & UART_LSR_THRE) {
		for (int i = 0; i < 16; i++)
			driver_set(UART_TX, count++ % 127);
	}
	driver_set(UART_IER, UART_IER_THRI);
	assert_false(driver_interrupted());
	assert_int_equal(host_read_all(), count);
	assert_true(driver_interrupted());
	while (count--)
		assert_int_equal(heard[count], count % 127);
}

TEST(a_guest_that_ignores_the_status_cannot_grow_the_buffer)
{
	setsockopt(device_fd, SOL_SOCKET, SO_SNDBUF, &(int){0}, sizeof(int));
	for (size_t i = 0; i < 64 * KIB; i++)
		driver_set(UART_TX, 'x');
	assert_true(host_read_all() < 32 * KIB);
}

TEST(with_nobody_listening_the_guest_is_never_held_back)
{
	close_fd(&host_fd);
	for (int i = 0; i < 10000; i++) {
		driver_set(UART_TX, 'x');
		assert_true(driver_get(UART_LSR) & UART_LSR_THRE);
	}
}

TEST(the_transmit_interrupt_clears_when_read_and_returns_with_the_next_byte)
{
	driver_set(UART_IER, UART_IER_THRI);
	assert_true(driver_interrupted());
	assert_int_equal(driver_get(UART_IIR), UART_IIR_THRI);
	assert_int_equal(driver_get(UART_IIR), UART_IIR_NO_INT);
	driver_set(UART_TX, 'x');
	assert_true(driver_interrupted());
}

TEST(a_handler_that_never_runs_out_of_bytes_is_let_go_and_called_again)
{
	size_t sent = 0;

	driver_set(UART_IER, UART_IER_THRI);
	for (int burst = 0; burst < 3; burst++) {
		size_t before = sent;

		while (!driver_interrupted())
			loop_run_once(&driver.loop, -1);
		while (driver_get(UART_IIR) == UART_IIR_THRI) {
			for (int i = 0; i < 16; i++, sent++)
				driver_set(UART_TX, 'x');
			assert_in_range(sent - before, 1, 256);
		}
		assert_true(sent > before);
		assert_true(driver_get(UART_LSR) & UART_LSR_THRE);
		driver_interrupted();
	}
	serial_drain(driver.device);
	assert_int_equal(host_read_all(), sent);
}

TEST(early_input_waits_for_a_driver_and_arrives_whole_in_pieces_with_an_interrupt_each)
{
	uint8_t typed[1000];

	random_fill(typed, sizeof(typed));
	assert_int_equal(write(host_fd, typed, sizeof(typed)), sizeof(typed));
	driver_run();
	driver_get(UART_RX);
	assert_false(driver_get(UART_LSR) & UART_LSR_DR);
	listen_for_input();
	for (size_t i = 0; i < sizeof(typed); i++) {
		if (i % 256 == 0) {
			assert_int_equal(driver_get(UART_IIR), i ? UART_IIR_NO_INT : UART_IIR_RDI);
			while (!driver_interrupted())
				loop_run_once(&driver.loop, -1);
		}
		assert_int_equal(driver_get(UART_IIR), UART_IIR_RDI);
		assert_int_equal(driver_get(UART_RX), typed[i]);
	}
	assert_false(driver_get(UART_LSR) & UART_LSR_DR);
}

TEST(it_answers_the_loopback_and_divisor_probes_without_sending)
{
	driver_set(UART_MCR, UART_MCR_LOOP | UART_MCR_OUT2 | UART_MCR_RTS);
	assert_int_equal(driver_get(UART_MSR), UART_MSR_DCD | UART_MSR_CTS);
	driver_set(UART_TX, 'x');
	assert_int_equal(driver_get(UART_RX), 'x');
	driver_set(UART_MCR, 0);
	driver_set(UART_LCR, UART_LCR_DLAB);
	driver_set(UART_DLL, 12);
	driver_set(UART_DLM, 3);
	assert_int_equal(driver_get(UART_DLL), 12);
	driver_set(UART_LCR, UART_LCR_WLEN8);
	assert_int_equal(driver_get(UART_IER), 0);
	serial_drain(driver.device);
	assert_int_equal(host_read_all(), 0);
}

TEST(a_restored_port_goes_on_listening)
{
	int old_fd = device_fd;

	listen_for_input();
	close_fd(&host_fd);
	socket_pair(SOCK_STREAM, &device_fd, &host_fd);
	assert_int_equal(write(host_fd, "k", 1), 1);
	driver_migrate(serial_create(&driver.host, device_fd, &check_err));
	close_fd(&old_fd);
	assert_true(driver_interrupted());
	assert_int_equal(driver_get(UART_RX), 'k');
}

TEST(register_noise_does_no_harm)
{
	FOR_SEEDS (20) {
		for (int i = 0; i < 1000; i++) {
			driver_get(random_below(10));
			driver_set(random_below(10), random_below(UINT32_MAX));
		}
		host_read_all();
	}
}

int main(void)
{
	return check_run(setup, teardown);
}
