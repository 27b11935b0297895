/*
 * For `kubectl port-forward`, the engine connects to localhost in the pod's network namespace. A
 * BPF program there hands every TCP connection to one socket, which passes it on to the guest's
 * loopback.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

#define PIECE_BYTES (16 * KIB)

static tinyvm *guest;
static int listen_fd = -1;

/* One way, until its end. */
static void *pour(void *ends)
{
	const int *fds = ends;
	char piece[PIECE_BYTES];
	ssize_t got;

	while ((got = read(fds[0], piece, sizeof(piece))) > 0 &&
	       io_send_all(fds[1], piece, (size_t)got) == 0)
		;
	shutdown(fds[1], got ? SHUT_RDWR : SHUT_WR);
	return NULL;
}

static void *forward(void *client)
{
	AUTO_CLOSE int client_fd = (int)(intptr_t)client, guest_fd = -1;
	struct sockaddr_in asked = {0};
	pthread_t back;

	if (getsockname(client_fd, (struct sockaddr *)&asked, &(socklen_t){sizeof(asked)}) == 0)
		guest_fd = tinyvm_connect_tcp(guest, ntohs(asked.sin_port), &(struct error){0});
	int backward[] = {guest_fd, client_fd};

	if (guest_fd < 0 || fcntl(guest_fd, F_SETFL, 0) < 0 ||
	    pthread_create(&back, NULL, pour, backward))
		return NULL;
	pour((int[]){client_fd, guest_fd});
	pthread_join(back, NULL);
	return NULL;
}

static void *accept_all(void *unused)
{
	for (pthread_t thread;;) {
		intptr_t fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC);

		/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is a thread's argument */
		if (fd >= 0 && !pthread_create(&thread, NULL, forward, (void *)fd)) {
			pthread_detach(thread);
			continue;
		}
		close((int)fd);
		sleep(1);
	}
	return unused;
}

static int bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
	return (int)syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

/* socket = map[0]; if (socket) { bpf_sk_assign(context, socket, 0); bpf_sk_release(socket); }
 * return SK_PASS; */
static int load_program(int map_fd)
{
	enum {
		MOVE = BPF_ALU64 | BPF_MOV | BPF_X,
		SET = BPF_ALU64 | BPF_MOV,
		CALL = BPF_JMP | BPF_CALL
	};
	/* Each has a code, a destination and a source register, an offset and a constant. */
	const struct bpf_insn code[] = {
		{MOVE, 6, 1, 0, 0},
		{BPF_ST | BPF_MEM | BPF_W, 10, 0, -4, 0},
		{MOVE, 2, 10, 0, 0},
		{BPF_ALU64 | BPF_ADD, 2, 0, 0, -4},
		{BPF_LD | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, map_fd},
		{0, 0, 0, 0, 0},
		{CALL, 0, 0, 0, BPF_FUNC_map_lookup_elem},
		{BPF_JMP | BPF_JEQ, 0, 0, 7, 0},
		{MOVE, 7, 0, 0, 0},
		{MOVE, 1, 6, 0, 0},
		{MOVE, 2, 7, 0, 0},
		{SET, 3, 0, 0, 0},
		{CALL, 0, 0, 0, BPF_FUNC_sk_assign},
		{MOVE, 1, 7, 0, 0},
		{CALL, 0, 0, 0, BPF_FUNC_sk_release},
		{SET, 0, 0, 0, SK_PASS},
		{BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
	};
	static union bpf_attr program;

	program.prog_type = BPF_PROG_TYPE_SK_LOOKUP;
	program.expected_attach_type = BPF_SK_LOOKUP;
	program.insn_cnt = ARRAY_SIZE(code);
	program.insns = (uintptr_t)code;
	program.license = (uintptr_t) "";
	return bpf(BPF_PROG_LOAD, &program);
}

/* The link's descriptor stays open, so the program is attached for as long as the stand-in lives.
 */
static int catch_all_ports(void)
{
	/* Static, since the kernel wants all the rest of each union to be zero. */
	static union bpf_attr map = {.map_type = BPF_MAP_TYPE_SOCKMAP,
				     .key_size = 4,
				     .value_size = 4,
				     .max_entries = 1},
			      entry, link;
	AUTO_CLOSE int namespace_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	int map_fd = bpf(BPF_MAP_CREATE, &map);
	AUTO_CLOSE int program_fd = map_fd < 0 ? -1 : load_program(map_fd);
	static const uint32_t key = 0;

	entry.map_fd = (uint32_t)map_fd;
	entry.key = (uintptr_t)&key;
	entry.value = (uintptr_t)&listen_fd;
	link.link_create.prog_fd = (uint32_t)program_fd;
	link.link_create.target_fd = (uint32_t)namespace_fd;
	link.link_create.attach_type = BPF_SK_LOOKUP;
	return program_fd < 0 || bpf(BPF_MAP_UPDATE_ELEM, &entry) < 0 ? -1
								      : bpf(BPF_LINK_CREATE, &link);
}

int loopback_forward(tinyvm *vm, struct error *err)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	pthread_t thread;

	guest = vm;
	listen_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listen_fd < 0 || bind(listen_fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listen_fd, SOMAXCONN) < 0 || catch_all_ports() < 0 ||
	    (errno = pthread_create(&thread, NULL, accept_all, NULL)))
		return error_sys(err, "port-forward will not reach this pod");
	return 0;
}
