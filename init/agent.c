/* Accepts connections from the host, and starts what the first frame of each asks for. */
#include <fcntl.h>
#include <signal.h>
#include <sys/klog.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "common/io.h"
#include "contracts/tree.h"
#include "init/files.h"
#include "init/init.h"
#include "init/relay.h"
#include "init/session.h"

#define KLOG_READ_ALL 3
#define KLOG_BUFFER_SIZE 10

static int listener_fd;

static int refuse_garbled(struct error *err)
{
	return error_set(err, EPROTO, "the agent was sent a garbled request");
}

static int serve_exec(struct client *client, struct reader payload, struct error *err)
{
	struct command command;

	if (command_parse(payload, &command, err) < 0)
		return -1;
	struct session *session = session_start(&command, err);

	free(command.argv);
	if (!session)
		return -1;
	client_join(client, session);
	client->flags = command.flags & AGENT_DETACHED;
	if (!(command.flags & AGENT_DETACHED))
		session->owner = &client->reader;
	else if (!(command.flags & AGENT_TTY))
		session->input_ended = true;
	return 0;
}

static int serve_attach(struct client *client, struct reader payload, struct error *err)
{
	uint32_t id = reader_u32(&payload);
	struct session *session = session_find(id);
	struct winsize window = {0};

	client->flags = reader_u32(&payload) & AGENT_READ_ONLY;
	window.ws_row = reader_u16(&payload);
	window.ws_col = reader_u16(&payload);
	client->reader.offset = reader_u64(&payload);
	if (payload.failed)
		return refuse_garbled(err);
	if (!session && id) {
		error_set(err, ENOENT, "there is no session %u; the log shows past ones", id);
		return error_for_command(err, "`tinyvm logs` shows past ones");
	}
	if (!session) {
		error_set(err, ENOENT, "no command is running; start one");
		return error_for_command(err, "start one with `tinyvm exec`");
	}
	client_join(client, session);
	if (session->orphaned.deadline_ns && session->flags & AGENT_DETACHED && !client->flags) {
		loop_timer_stop(&init_loop, &session->orphaned);
		session->owner = &client->reader;
	}
	/* A client that asks for nothing of the past has no screen to fill. */
	session_resize(session, client->flags ? (struct winsize){0} : window,
		       client->reader.offset <= session->replay.end);
	return 0;
}

static int finish(struct client *client)
{
	frame_put(&client->out, AGENT_DONE, NULL, 0);
	client->closing = true;
	return 0;
}

static int serve_signal(struct client *client, struct reader payload, struct error *err)
{
	uint32_t id = reader_u32(&payload), signal = reader_u32(&payload);
	struct session *session = id ? session_find(id) : NULL;

	if (payload.failed)
		return refuse_garbled(err);
	if (signal >= NSIG)
		return error_set(err, EINVAL, "there is no signal %d", (int)signal);
	if (!session || session->state > SESSION_RUNNING) {
		error_set(err, ENOENT, "session %u is not running", id);
		return error_for_command(err, "`tinyvm ps` lists those that are");
	}
	session_signal(session, (int)signal);
	return finish(client);
}

/* In a child of init. After DONE, the connection is the stream itself. */
static int dial(struct client *client, struct reader payload, struct error *err)
{
	uint16_t port = reader_u16(&payload);
	int fd = payload.failed ? -1 : ports_connect(port);

	if (fd < 0)
		return error_set(err, ECONNREFUSED, "nothing in the guest listens on TCP port %u",
				 port);
	finish(client);
	if (io_send_all(CHILD_FD, buf_data(&client->out), buf_size(&client->out)) == 0 &&
	    io_send_all(fd, buf_data(&client->in), buf_size(&client->in)) == 0 &&
	    fcntl(CHILD_FD, F_SETFL, 0) == 0)
		relay(fd, CHILD_FD);
	_exit(0);
}

static int send_kernel_log(struct buf *out, struct error *err)
{
	int size_bytes = klogctl(KLOG_BUFFER_SIZE, NULL, 0);
	AUTO_FREE char *text = size_bytes > 0 ? malloc(2 * (size_t)size_bytes) : NULL;
	int length = text ? klogctl(KLOG_READ_ALL, text, 2 * size_bytes) : -1;

	if (length < 0)
		return error_sys(err, "cannot read the guest's kernel log");
	for (size_t done = 0; done < (size_t)length; done += FRAME_DATA_BYTES)
		frame_put(out, TREE_DATA, text + done,
			  MIN((size_t)length - done, FRAME_DATA_BYTES));
	frame_put_u32(out, TREE_END, 0);
	return 0;
}

/* In a child of init. Relative paths start where a command would. */
static int transfer(struct client *client, struct frame *request, struct error *err)
{
	struct tree_copy copy = {.fd = CHILD_FD, .in = &client->in, .keep_setuid = true};
	AUTO_BUF struct buf paths = {0};
	const char *workdir = setup_get("workdir", 0);
	struct user user;

	buf_put(&paths, request->payload.data, request->payload.size_bytes);
	struct reader fields = {.data = buf_data(&paths), .size_bytes = buf_size(&paths)};
	const char *path = reader_string(&fields);
	const char *source_path = request->type == AGENT_PUT ? reader_string(&fields) : "";

	if (fields.failed)
		return refuse_garbled(err);
	if (user_find("", &user, err) < 0)
		return -1;
	if (chdir(workdir ? workdir : user.home) < 0 && *path != '/')
		return error_sys(err, "cannot enter the working directory; give an absolute path");
	if (request->type == AGENT_GET)
		return tree_send(&copy, path, err);
	copy.owner = user.uid;
	copy.group = user.gid;
	if (tree_receive(&copy, path, source_path, err) < 0)
		return -1;
	frame_put_u32(&client->out, TREE_END, 0);
	return 0;
}

static int work(struct client *client, struct frame *request, struct error *err)
{
	if (request->type == AGENT_KERNEL_LOG)
		return send_kernel_log(&client->out, err);
	if (request->type == AGENT_DIAL)
		return dial(client, request->payload, err);
	if (request->type == AGENT_GET || request->type == AGENT_PUT)
		return transfer(client, request, err);
	return files_serve(request, &client->in, &client->out, err) < 0 ? -1 : finish(client);
}

static int serve_in_child(struct client *client, struct frame *request, struct error *err)
{
	pid_t pid = fork_worker(client->fd);

	if (pid)
		return pid < 0 ? error_sys(err, "the guest cannot start a process") : 1;
	if (work(client, request, err) < 0)
		agent_put_error(&client->out, STATUS_FAILED, err);
	io_send_all(CHILD_FD, buf_data(&client->out), buf_size(&client->out));
	_exit(0);
}

static bool serve(struct client *client, struct frame *request)
{
	struct error err;
	int result;

	switch (request->type) {
	case AGENT_EXEC:
		result = serve_exec(client, request->payload, &err);
		break;
	case AGENT_ATTACH:
		result = serve_attach(client, request->payload, &err);
		break;
	case AGENT_LIST_SESSIONS:
		session_describe_all(&client->out);
		result = finish(client);
		break;
	case AGENT_SIGNAL_SESSION:
		result = serve_signal(client, request->payload, &err);
		break;
	case AGENT_GET:
	case AGENT_PUT:
	case AGENT_KERNEL_LOG:
	case AGENT_DIAL:
	case FILE_STAT ... FILE_WATCH:
		result = serve_in_child(client, request, &err);
		break;
	default:
		result = error_set(&err, ENOTSUP, "the agent knows no request of type %u",
				   request->type);
	}
	if (result < 0) {
		agent_put_error(&client->out, STATUS_FAILED, &err);
		client->closing = true;
	}
	return result > 0;
}

static void on_connection(void *context, uint32_t events)
{
	struct sockaddr_vm peer = {0};
	socklen_t peer_bytes = sizeof(peer);
	AUTO_CLOSE int fd = accept4(listener_fd, (struct sockaddr *)&peer, &peer_bytes,
				    SOCK_CLOEXEC | SOCK_NONBLOCK);

	(void)context;
	(void)events;
	/* On a kernel with vsock loopback, a user of the guest could otherwise become root. */
	if (fd >= 0 && peer.svm_cid == VMADDR_CID_HOST)
		client_create(take_fd(&fd), serve);
}

int agent_listen(struct error *err)
{
	struct sockaddr_vm address = {AF_VSOCK, .svm_port = AGENT_PORT, .svm_cid = VMADDR_CID_ANY};

	listener_fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (bind(listener_fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener_fd, 1024) < 0 ||
	    loop_watch(&init_loop, listener_fd, EPOLLIN, on_connection, NULL) < 0)
		return error_sys(err, "the agent cannot listen");
	return 0;
}
