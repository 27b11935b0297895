/* A 16550A UART. Output is batched, and a slow reader holds the guest back instead of losing it. */
#include "devices/serial.h"

#include <linux/serial_reg.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "common/io.h"

#define FIFO_BYTES 16
#define INPUT_BYTES 256
#define OUTPUT_BYTES 4096
#define OUTPUT_DELAY_NS NS_PER_MS
#define FIFOS_PER_BURST 16
#define MAX_REST_NS (100 * NS_PER_MS)
#define IIR_FIFOS_ON 0xc0

struct serial {
	struct device device;
	int fd, timer_fd;
	struct buf input, output;
	bool quiesced;
	bool irq_level;
	uint64_t input_read_since_ns; /* when the guest began to take what `input` holds; or 0 */
	struct {
		unsigned fifo_count;
		uint64_t filling_since_ns, busy_ns, rest_until_ns;
	} burst;
	struct {
		uint8_t ier, lcr, mcr, fcr, scratch, divisor_low, divisor_high;
		uint8_t thr_empty_pending;
	} regs;
};

static struct serial *serial_of(struct device *device)
{
	return CONTAINER_OF(device, struct serial, device);
}

static bool can_transmit(const struct serial *serial)
{
	return buf_size(&serial->output) <= OUTPUT_BYTES - FIFO_BYTES;
}

static uint8_t pending_interrupt(const struct serial *serial)
{
	if (serial->regs.ier & UART_IER_RDI && buf_size(&serial->input))
		return UART_IIR_RDI;
	if (serial->regs.ier & UART_IER_THRI && serial->regs.thr_empty_pending &&
	    can_transmit(serial) && !serial->burst.rest_until_ns)
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_interrupt(struct serial *serial)
{
	bool level = pending_interrupt(serial) != UART_IIR_NO_INT;

	if (level && !serial->irq_level)
		device_interrupt(&serial->device);
	serial->irq_level = level;
}

static void flush_output(struct serial *serial)
{
	if (buf_send(&serial->output, serial->fd) < 0)
		buf_free(&serial->output); /* nobody is listening */
}

static void start_timer(struct serial *serial, uint64_t delay_ns)
{
	timerfd_settime(serial->timer_fd, 0,
			&(struct itimerspec){.it_value.tv_nsec = (long)delay_ns}, NULL);
}

/*
 * Linux stays in its interrupt handler while there is room to send, and a writer on another CPU
 * can keep it there for ever. A real line is slow enough to prevent that. So after each burst the
 * transmit interrupt rests for as long as the handler was busy. Polled output is not slowed.
 */
static void end_filling(struct serial *serial)
{
	if (!serial->burst.filling_since_ns)
		return;
	uint64_t now = now_ns();

	serial->burst.busy_ns += now - serial->burst.filling_since_ns;
	serial->burst.filling_since_ns = 0;
	if (++serial->burst.fifo_count < FIFOS_PER_BURST)
		return;
	uint64_t rest_ns = MIN(serial->burst.busy_ns + 1, MAX_REST_NS);

	serial->burst = (typeof(serial->burst)){.rest_until_ns = now + rest_ns};
	start_timer(serial, rest_ns);
}

static void go_on_resting(struct serial *serial)
{
	uint64_t now = now_ns();

	if (now < serial->burst.rest_until_ns)
		start_timer(serial, serial->burst.rest_until_ns - now);
	else
		serial->burst.rest_until_ns = 0;
}

/* Input waits in the socket until a driver listens: Linux empties the FIFO while it probes. */
static void fill_input(struct serial *serial)
{
	if (!buf_size(&serial->input) && serial->regs.ier & UART_IER_RDI &&
	    serial->regs.mcr & UART_MCR_RTS && !(serial->regs.mcr & UART_MCR_LOOP))
		buf_read(&serial->input, serial->fd, INPUT_BYTES);
}

static void on_ready(void *context, uint32_t events)
{
	struct serial *serial = context;

	(void)events;
	if (serial->quiesced)
		return;
	flush_output(serial);
	go_on_resting(serial);
	fill_input(serial);
	update_interrupt(serial);
}

static void transmit(struct serial *serial, uint8_t byte)
{
	bool loopback = serial->regs.mcr & UART_MCR_LOOP;
	struct buf *queue = loopback ? &serial->input : &serial->output;

	serial->regs.thr_empty_pending = true;
	if (!loopback && !buf_size(queue))
		start_timer(serial, OUTPUT_DELAY_NS);
	if (buf_size(queue) < (loopback ? INPUT_BYTES : OUTPUT_BYTES))
		buf_put_u8(queue, byte);
	if (!loopback && serial->device.host->printed)
		serial->device.host->printed(serial->device.host->context, byte);
	if (!can_transmit(serial))
		flush_output(serial);
}

/*
 * Input rests between its pieces too. Otherwise Linux would give up on a handler that never runs
 * dry, and get no new edge; and no reader would get the CPU to empty the terminal's buffer.
 */
static uint8_t receive(struct serial *serial)
{
	if (!buf_size(&serial->input))
		return 0;
	uint8_t byte = *buf_data(&serial->input);

	if (!serial->input_read_since_ns)
		serial->input_read_since_ns = now_ns();
	buf_consume(&serial->input, 1);
	if (!buf_size(&serial->input)) {
		start_timer(serial, MIN(now_ns() - serial->input_read_since_ns + 1, MAX_REST_NS));
		serial->input_read_since_ns = 0;
	}
	return byte;
}

static uint8_t modem_status(uint8_t mcr)
{
	if (!(mcr & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (uint8_t)((mcr & UART_MCR_DTR ? UART_MSR_DSR : 0) |
			 (mcr & UART_MCR_RTS ? UART_MSR_CTS : 0) |
			 (mcr & UART_MCR_OUT1 ? UART_MSR_RI : 0) |
			 (mcr & UART_MCR_OUT2 ? UART_MSR_DCD : 0));
}

static uint8_t identify_interrupt(struct serial *serial)
{
	end_filling(serial);
	uint8_t pending = pending_interrupt(serial);

	if (pending == UART_IIR_THRI) {
		serial->regs.thr_empty_pending = false;
		serial->burst.filling_since_ns = now_ns();
	}
	return pending | (serial->regs.fcr & UART_FCR_ENABLE_FIFO ? IIR_FIFOS_ON : 0);
}

static uint8_t read_register(struct serial *serial, uint64_t offset)
{
	bool divisor = serial->regs.lcr & UART_LCR_DLAB;

	switch (offset) {
	case UART_RX:
		return divisor ? serial->regs.divisor_low : receive(serial);
	case UART_IER:
		return divisor ? serial->regs.divisor_high : serial->regs.ier;
	case UART_IIR:
		return identify_interrupt(serial);
	case UART_LCR:
		return serial->regs.lcr;
	case UART_MCR:
		return serial->regs.mcr;
	case UART_LSR:
		return (uint8_t)((buf_size(&serial->input) ? UART_LSR_DR : 0) |
				 (can_transmit(serial) ? UART_LSR_THRE | UART_LSR_TEMT : 0));
	case UART_MSR:
		return modem_status(serial->regs.mcr);
	default:
		return serial->regs.scratch;
	}
}

static uint64_t serial_read(struct device *device, uint64_t offset, size_t size_bytes)
{
	struct serial *serial = serial_of(device);
	uint8_t value = read_register(serial, offset);

	(void)size_bytes;
	update_interrupt(serial);
	return value;
}

static void serial_write(struct device *device, uint64_t offset, size_t size_bytes, uint64_t wide)
{
	struct serial *serial = serial_of(device);
	bool divisor = serial->regs.lcr & UART_LCR_DLAB;
	uint8_t value = (uint8_t)wide;

	(void)size_bytes;
	if (offset == UART_DLL && divisor) {
		serial->regs.divisor_low = value;
	} else if (offset == UART_DLM && divisor) {
		serial->regs.divisor_high = value;
	} else if (offset == UART_TX) {
		transmit(serial, value);
	} else if (offset == UART_IER) {
		end_filling(serial);
		if (value & ~serial->regs.ier & UART_IER_THRI)
			serial->regs.thr_empty_pending = true;
		serial->regs.ier = value & 0x0f;
		fill_input(serial);
	} else if (offset == UART_FCR) {
		serial->regs.fcr = value;
	} else if (offset == UART_LCR) {
		serial->regs.lcr = value;
	} else if (offset == UART_MCR) {
		serial->regs.mcr = value & 0x1f;
		fill_input(serial);
	} else if (offset == UART_SCR) {
		serial->regs.scratch = value;
	}
	update_interrupt(serial);
}

static void serial_quiesce(struct device *device)
{
	serial_of(device)->quiesced = true;
	flush_output(serial_of(device));
}

static void serial_resume(struct device *device)
{
	serial_of(device)->quiesced = false;
	on_ready(serial_of(device), 0);
}

void serial_drain(struct device *device)
{
	struct serial *serial = serial_of(device);

	io_send_all(serial->fd, buf_data(&serial->output), buf_size(&serial->output));
	buf_free(&serial->output);
}

/* Bytes in transit belong to the old socket and are not saved. */
static void serial_save(struct device *device, struct buf *state)
{
	buf_put(state, &serial_of(device)->regs, sizeof(serial_of(device)->regs));
}

static int serial_restore(struct device *device, struct reader *state, struct error *err)
{
	struct serial *serial = serial_of(device);
	const void *regs = reader_bytes(state, sizeof(serial->regs));

	if (!regs)
		return error_set(err, EINVAL, "the saved state of the serial port is damaged");
	memcpy(&serial->regs, regs, sizeof(serial->regs));
	serial->quiesced = true;
	return 0;
}

static void serial_destroy(struct device *device)
{
	struct serial *serial = serial_of(device);

	loop_unwatch(device->host->loop, serial->fd);
	loop_close(device->host->loop, &serial->timer_fd);
	buf_free(&serial->input);
	buf_free(&serial->output);
	free(serial);
}

static const struct device_ops serial_ops = {
	.read = serial_read,
	.write = serial_write,
	.quiesce = serial_quiesce,
	.resume = serial_resume,
	.save = serial_save,
	.restore = serial_restore,
	.destroy = serial_destroy,
};

struct device *serial_create(const struct device_host *host, int socket_fd, struct error *err)
{
	struct serial *serial = calloc(1, sizeof(*serial));

	if (!serial) {
		error_sys(err, "cannot create the serial port");
		return NULL;
	}
	serial->fd = socket_fd;
	serial->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	serial->regs.lcr = UART_LCR_WLEN8;
	serial->regs.divisor_low = 1;
	serial->device = (struct device){.ops = &serial_ops, .host = host};
	if (loop_watch(host->loop, serial->timer_fd, EPOLLIN | EPOLLET, on_ready, serial) < 0 ||
	    loop_watch(host->loop, socket_fd, EPOLLIN | EPOLLOUT | EPOLLET, on_ready, serial) < 0) {
		error_sys(err, "cannot create the serial port");
		serial_destroy(&serial->device);
		return NULL;
	}
	return &serial->device;
}
