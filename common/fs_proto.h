/*
 * Shared directories: what the keeper, tinyvm-fs, the virtio-fs device and init agree on.
 *
 * The keeper makes a SOCK_STREAM socket pair, gives one end to the device, and starts
 *
 *	tinyvm-fs [--share PATH | --share-ro PATH | --share-project PATH | --share-open PATH |
 *		   --share-true PATH | --hide PATTERN | --shadow PATTERN | --protect PATTERN |
 *		   --unprotect PATTERN | --handover FD | --shadows FD | --checkpoint FD |
 *		   --checkpoint-bytes N | --changes FD]...
 *
 * with each option and its value as two arguments. The other end, in blocking mode, is
 * FS_SOCKET_FD. Share N, counted from 0 in the order of the arguments, is the directory open on
 * FS_FIRST_SHARE_FD + N; O_PATH will do. PATH is its realpath(3). It names the share in messages,
 * and lets a pattern such as .git/hooks match when .git itself is shared.
 *
 * Landlock ties a server to the directories that it started with. If the host puts another
 * directory at a PATH, the server writes its table and the requests that it has not answered to
 * the handover file, and exits with FS_HANDOVER_STATUS. The keeper then starts a new server, which
 * reads that file before the socket.
 *
 * Patterns apply to every share. The default protections come first and the last shadow, protect or
 * unprotect pattern that matches wins, so pass --unprotect last. In a --share-project the defaults
 * are shadows, and changes are saved in the checkpoint's file. A --share-open has no defaults.
 * Shadows are kept in the directory of --shadows, beneath the share's own path.
 * A --share-true is a --share-open with the host's true owners. It needs root, and stands alone.
 *
 * To the SOCK_SEQPACKET socket of --changes, the server sends the paths that the host has changed,
 * as strings of the form N/PATH. The keeper passes each message on to init unread.
 *
 * tinyvm-fs needs /proc and no environment. It exits with 0 when the socket closes. On a failure,
 * a bad pattern included, it writes one line to stderr and exits with 1; the device then fails
 * every request, the mount's too.
 *
 * init mounts FS_TAG once, as type FS_TYPE with FS_MOUNT_FLAGS and no data (the kernel implies
 * default_permissions and allow_other). The root holds a directory for each share, named N in
 * decimal. init binds each into place and may then detach the first mount. Remounting a read-only
 * share's bind with MS_RDONLY is not what enforces it, but makes access(2) tell the truth.
 */
#pragma once

#include "common/util.h"

#define FS_PROGRAM "tinyvm-fs"
#define FS_SOCKET_FD 3
#define FS_FIRST_SHARE_FD 4
#define FS_MAX_SHARES 64
#define FS_HANDOVER_STATUS 75

#define FS_TAG "tinyvm"
#define FS_TYPE "virtiofs"
#define FS_MOUNT_FLAGS (MS_NOSUID | MS_NODEV | MS_NOATIME)

#define FS_MAX_REPORT_BYTES (32 * KIB)
/*
 * virtio-fs cannot call the guest, so init raises an inotify event by going through the motions of
 * a change: it sets this time of modification, or opens with these flags. The server does neither.
 */
#define FS_NUDGE_SECONDS UINT64_C(0x74696e79766d)
#define FS_NUDGE_FLAGS (O_WRONLY | O_NOATIME | O_ASYNC | O_DSYNC | O_NONBLOCK)

/* The most that one read or write moves, and the largest FUSE message either way. */
#define FS_MAX_DATA_BYTES MIB
#define FS_MAX_MESSAGE_BYTES (FS_MAX_DATA_BYTES + 4 * KIB)

/*
 * The device sends this before each FUSE request, so that framing never rests on what the guest
 * wrote. Each request is answered by one FUSE reply, whose fuse_out_header measures it and has the
 * request's id. Only the reply to a sync may come out of order. A request with no room for that
 * header gets no reply.
 */
struct fs_frame {
	uint32_t request_bytes;
	uint32_t reply_room_bytes;
};

/*
 * Two values of reply_room_bytes are orders, which a guest therefore cannot give. To the first,
 * the server answers with a fuse_out_header and its table of ids, which the device saves unread.
 * The second has that table as its request and no reply, and is the first frame of a new server.
 */
#define FS_SAVE_TABLE UINT32_MAX
#define FS_RESTORE_TABLE (UINT32_MAX - 1)
#define FS_MAX_TABLE_BYTES (16 * MIB)
