/* Sends replies, and gives each sync a thread so that a slow disk holds up no other request. */
#include "services/fs/sender.h"

#include <fcntl.h>

#include "common/io.h"

int fs_send(struct fs_sender *sender, const void *replies, size_t size_bytes)
{
	pthread_mutex_lock(&sender->lock);
	int result = io_send_all(sender->fd, replies, size_bytes);

	pthread_mutex_unlock(&sender->lock);
	return result;
}

/* If the socket has broken, the server's next read finds that out. */
static void sync_and_send(struct fs_sender *sender, struct fs_sync sync,
			  struct fuse_out_header reply)
{
	reply.error = (sync.only_data ? fdatasync(sync.fd) : fsync(sync.fd)) < 0 ? -errno : 0;
	fs_send(sender, &reply, sizeof(reply));
}

static void *run_job(void *context)
{
	struct fs_sync_job *job = context;

	sync_and_send(job->sender, job->sync, job->reply);
	close_fd(&job->sync.fd);
	job->is_done = true;
	return NULL;
}

static void join(struct fs_sync_job *job)
{
	if (job->sender)
		pthread_join(job->thread, NULL);
	job->sender = NULL;
}

static bool start_job(struct fs_sender *sender, struct fs_sync_job *job, struct fs_sync sync,
		      struct fuse_out_header reply)
{
	join(job);
	sync.fd = fcntl(sync.fd, F_DUPFD_CLOEXEC, 0);
	*job = (struct fs_sync_job){.sender = sender, .sync = sync, .reply = reply};
	if (sync.fd >= 0 && pthread_create(&job->thread, NULL, run_job, job) == 0)
		return true;
	close_fd(&sync.fd);
	job->sender = NULL;
	return false;
}

void fs_send_after_sync(struct fs_sender *sender, struct fs_sync sync, struct fuse_out_header reply)
{
	size_t slot = 0;

	while (slot < FS_MAX_SYNCS && sender->jobs[slot].sender && !sender->jobs[slot].is_done)
		slot++;
	if (slot == FS_MAX_SYNCS || !start_job(sender, &sender->jobs[slot], sync, reply))
		sync_and_send(sender, sync, reply);
}

void fs_await_syncs(struct fs_sender *sender)
{
	for (size_t slot = 0; slot < FS_MAX_SYNCS; slot++)
		join(&sender->jobs[slot]);
}
