/* Joins two stream sockets. */
#pragma once

/* Blocks until both directions have ended. Each side's half-close reaches the other. */
void relay(int left_fd, int right_fd);
