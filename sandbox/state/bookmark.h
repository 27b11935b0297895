/* How far a client had read a session when its sandbox was hibernated. */
#pragma once

#include "sandbox/state/store.h"

void bookmark_keep(const struct store *store, uint32_t session, uint64_t offset);
/* Session 0 becomes the oldest that has a bookmark. False if there is none. */
bool bookmark_find(const struct store *store, uint32_t *session, uint64_t *offset);
void bookmark_drop(const struct store *store, uint32_t session);
