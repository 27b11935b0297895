/* tinyvm-screen: confines itself, and answers frames until its socket closes. */
#include "common/confine.h"
#include "common/io.h"
#include "contracts/screen_proto.h"
#include "services/screen/screen.h"
#include "services/screen/syscalls.h"

#define MAX_MEMORY_BYTES (256 * MIB)

static void obey(struct screen *screen, struct frame *frame, struct buf *lines)
{
	struct reader *payload = &frame->payload;
	uint64_t time_ns = reader_u64(payload);

	if (frame->type == SCREEN_OUTPUT) {
		screen_write(screen, time_ns, (const char *)payload->data, payload->size_bytes,
			     lines);
	} else if (frame->type == SCREEN_RESIZE) {
		uint16_t rows = reader_u16(payload);

		screen_resize(screen, time_ns, rows, reader_u16(payload), lines);
	} else {
		screen_end(screen, lines);
	}
}

int main(void)
{
	static const struct confine_limit limit = {RLIMIT_DATA, MAX_MEMORY_BYTES};
	AUTO_BUF struct buf in = {0}, out = {0};
	struct screen *screen = screen_new();
	struct frame frame;
	struct error err;

	if (!screen || confine(&(struct confinement){SCREEN_PROGRAM, &syscall_filter,
						     .limits = &limit, .limit_count = 1},
			       &err) < 0)
		return EXIT_FAILURE;
	while (frame_receive(SCREEN_FD, &in, 2 * FRAME_MAX_BYTES, 0, &frame, &err) >= 0) {
		size_t begun = frame_begin(&out, SCREEN_LINES);

		obey(screen, &frame, &out);
		frame_end(&out, begun);
		if (out.failed || io_send_all(SCREEN_FD, buf_data(&out), buf_size(&out)) < 0)
			break;
		buf_consume(&out, SIZE_MAX);
	}
	screen_free(screen);
	return EXIT_SUCCESS;
}
