/* Opens a stream to a TCP port of the guest, which a child of the agent carries over vsock. */
#include <fcntl.h>

#include "sandbox/client/handle.h"

int tinyvm_connect_tcp(tinyvm *vm, uint16_t port, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	AUTO_BUF struct buf request = {0};
	size_t begun = frame_begin(&request, AGENT_DIAL);

	buf_put_u16(&request, port);
	frame_end(&request, begun);
	if (agent_call_begin(&call, vm, &request, 0, err) < 0 ||
	    agent_call_await_done(&call, err) < 0)
		return -1;
	if (fcntl(call.fd, F_SETFL, 0) < 0)
		return error_sys(err, "cannot connect to the guest");
	return take_fd(&call.fd);
}
