/*
 * What libtinyvm and a keeper say to each other, besides the public verbs of the control socket.
 * A running keeper may be older than the library, so verbs, events and keys are only ever added.
 *
 * Private verbs, each answered by an OK or ERR line:
 *   INSPECT      then one KEEPER_FACTS frame
 *   WATCH        then the events that have happened, and later ones as they do
 *   ALLOW rule   DENY rule   PUBLISH ports
 *   STOP ms      KILL
 *   RELEASE n    n is how many connections to the agent the owner made and has finished with
 *   SAVE dir     FORK dir    fill that directory among the snapshots, whose name starts with a dot
 *   HIBERNATE
 * What follows ERR is one of the lines in common/refusals.h, or else an error as error_encode
 * writes it.
 */
#pragma once

#include "common/frame.h"
#include "sandbox/tinyvm.h"

/* The owner's socket, which starts as a WATCH; and the serial port of a bare machine. */
#define KEEPER_OWNER_FD 3
#define KEEPER_CONSOLE_FD 4
/* For the broker. The keeper never reads it. */
#define KEEPER_VALUES_FD 5

#define KEEPER_PID_KEY "keeper_pid"
/* In an outcome or a warning: the whole error, as error_encode writes it. Older keepers lack it. */
#define KEEPER_ERROR_KEY "error"
/* In an outcome: true if a disk that is kept may lack something that the guest wrote. */
#define KEEPER_UNSYNCED_KEY "unsynced"
/* In that of a hibernation: the errno value of a write that was lost, for the next keeper. */
#define KEEPER_LOST_WRITES_KEY "lost_writes"
#define KEEPER_MAX_FRAME_BYTES (16 * MIB)

/* Every payload is a record. */
enum keeper_frame {
	/*
	 * The owner's one frame: "home", "prefix", "mode" (create, create-stopped, start, replace,
	 * visit or bare), "ca-bundle", "detach-at-launch", "progress", the list "absent-secret",
	 * and "setting.*".
	 */
	KEEPER_REQUEST = 1,
	KEEPER_LAUNCHED = 2, /* "name" and KEEPER_PID_KEY; the control socket is up */
	KEEPER_WARNING = 3,  /* "text" and KEEPER_ERROR_KEY */
	KEEPER_FACTS = 4,
	KEEPER_PROGRESS = 5, /* "done" and "total", in bytes of the image that is being copied */
};

/* A frame's type, plus a tinyvm_milestone. The keeper's exit stands for TINYVM_GONE. */
#define KEEPER_MILESTONE 16
