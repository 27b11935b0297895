/*
 * Has Firecracker save and restore a guest, which its command line cannot.
 *
 *   firecracker_snapshot save SOCKET   pauses, writes a full snapshot, and resumes
 *   firecracker_snapshot restore       starts a new Firecracker on it, and exits at the guest's
 * reply
 *
 * The saved guest has to be waiting for a line on its console, and to answer that with REPLY.
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>

#include "bench/peer_api.h"
#include "common/io.h"

#define STATE "/tmp/firecracker.state"
#define MEMORY "/tmp/firecracker.memory"
#define SOCKET "/tmp/firecracker.restored"
#define REPLY '%'
#define RETRY_US 200
#define PATIENCE_NS (60 * NS_PER_S)

static int save(const char *socket_path, struct error *err)
{
	if (peer_connect(socket_path, err) < 0 || peer_pause_firecracker(true, err) < 0 ||
	    peer_ask_firecracker("PUT /snapshot/create",
				 "{\"snapshot_type\":\"Full\",\"snapshot_path\":\"" STATE
				 "\",\"mem_file_path\":\"" MEMORY "\"}",
				 err) < 0)
		return -1;
	return peer_pause_firecracker(false, err);
}

static int load_and_ask(int to_guest_fd, int from_guest_fd, struct error *err)
{
	uint64_t deadline_ns = now_ns() + PATIENCE_NS;
	char said[256];
	ssize_t got;

	while (peer_connect(SOCKET, err) < 0) {
		if (now_ns() > deadline_ns)
			return -1;
		usleep(RETRY_US);
	}
	if (peer_ask_firecracker("PUT /snapshot/load",
				 "{\"resume_vm\":true,\"snapshot_path\":\"" STATE
				 "\",\"mem_backend\":{\"backend_type\":\"File\","
				 "\"backend_path\":\"" MEMORY "\"}}",
				 err) < 0)
		return -1;
	io_write_all(to_guest_fd, "\n", 1);
	while ((got = read(from_guest_fd, said, sizeof(said))) > 0) {
		if (memchr(said, REPLY, (size_t)got))
			return 0;
	}
	return error_set(err, EPROTO, "the restored guest did not reply");
}

static int restore(struct error *err)
{
	char *const argv[] = {"firecracker", "--api-sock", SOCKET, "--level", "Error", NULL};
	posix_spawn_file_actions_t actions;
	int to_guest[2], from_guest[2];
	pid_t pid;

	unlink(SOCKET);
	if (pipe2(to_guest, O_CLOEXEC) < 0 || pipe2(from_guest, O_CLOEXEC) < 0)
		return error_sys(err, "cannot make a console");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, to_guest[0], STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, from_guest[1], STDOUT_FILENO);
	int failure = posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	if (failure)
		return error_set(err, failure, "cannot start firecracker: %s", strerror(failure));
	close(from_guest[1]);
	int result = load_and_ask(to_guest[1], from_guest[0], err);

	/* Like tinyvm's, its teardown is left out of the time to our exit. */
	if (!fork()) {
		usleep(RETRY_US);
		_exit(kill(pid, SIGKILL));
	}
	return result;
}

int main(int argc, char **argv)
{
	struct error err;
	int result;

	if (argc == 3 && !strcmp(argv[1], "save"))
		result = save(argv[2], &err);
	else if (argc == 2 && !strcmp(argv[1], "restore"))
		result = restore(&err);
	else
		result = error_set(&err, EINVAL, "give `save SOCKET` or `restore`");
	if (result < 0)
		fprintf(stderr, "firecracker_snapshot: %s\n", err.text);
	return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
