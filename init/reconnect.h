/* Ends the connections that a snapshot has cut. */
#pragma once

/* Call it after a restore. It returns at once, and TCP connections to the outside are soon reset.
 */
void network_restored(void);
