/* Base64 between buffers, as HTTP's Basic authentication uses it. */
#pragma once

#include "common/buf.h"

/* Both append to `out`. */
void base64_encode(struct buf *out, const struct buf *bytes);
/* Returns false if the text is not Base64. */
bool base64_decode(struct buf *out, const char *text);
