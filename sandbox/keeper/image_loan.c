/* Has the monitor read the user's image, under a lease, until the copy of it is whole. */
#include <fcntl.h>

#include "sandbox/images/base_fill.h"
#include "sandbox/keeper/keeper.h"

#define LOOK_NS (100 * NS_PER_MS)
/* For the reads that the monitor had begun. */
#define LAST_READS_NS NS_PER_S

static int image_fd = -1, base_fd = -1;
static struct loop_timer timer;

/* The monitor shares the open file, so closing it would not do. */
static void end_lease(void *context)
{
	(void)context;
	fcntl(image_fd, F_SETLEASE, F_UNLCK);
	close_fd(&image_fd);
	close_fd(&base_fd);
}

/* A second filler that fails has probably met what the first did, such as a full disk. */
static void replace_filler(void)
{
	static unsigned loss_count;
	struct error warning;

	if (++loss_count == 1)
		base_start_filler(base_fd, image_fd);
	if (loss_count != 2)
		return;
	error_set(
		&warning, EIO,
		"its image could not be copied; make room, and leave the image as it is until this has been started again");
	events_warn(&warning);
}

static void look_at_copy(void *context)
{
	(void)context;
	bool has_filler = base_has_filler(base_fd);

	/* A monitor that takes a template's place would not have had the order. */
	if (!base_is_unfilled(base_fd) && keeper.ready_ns) {
		monitor_order(MONITOR_READ_COPY);
		timer.expired = end_lease;
		loop_timer_start(&keeper.loop, &timer, LAST_READS_NS);
		return;
	}
	if (!has_filler && base_is_unfilled(base_fd))
		replace_filler();
	loop_timer_start(&keeper.loop, &timer, LOOK_NS);
}

int image_loan_attach(struct launch *launch, struct monitor_disk *root, struct error *err)
{
	int fd = launch->fds[root->image_fd];

	if (!base_is_unfilled(fd))
		return 0;
	image_fd = base_lease_image(fd);
	if (image_fd < 0)
		return base_fill(fd, events_progress, err);
	/* A new sandbox has just been through this, in base_link. */
	if (!(keeper.start == START_NEW && keeper.persistent) &&
	    base_fill_behind(fd, events_progress, err) < 0)
		return -1;
	base_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	root->has_copy = true;
	root->copy_fd = root->image_fd;
	root->image_stamp = file_stamp_of(image_fd);
	root->image_fd = launch_add_fd(launch, fcntl(image_fd, F_DUPFD_CLOEXEC, 0));
	if (base_fd < 0 || root->image_fd < 0)
		return error_sys(err, "cannot open the image");
	timer.expired = look_at_copy;
	loop_timer_start(&keeper.loop, &timer, LOOK_NS);
	return 0;
}
