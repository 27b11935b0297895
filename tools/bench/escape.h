/* Puts text from anywhere into a report so that it stays text. */
#pragma once

#include "common/record.h"

/* A quoted field (RFC 4180). One that a spreadsheet would run as a formula gets a leading '. */
void escape_csv(struct buf *out, const char *text);
/* At most max_characters, the last of them an ellipsis if it was cut. */
void escape_xml(struct buf *out, const char *text, size_t max_characters);
/* The record's values as a command line that a shell would split back into them. */
void escape_shell(struct buf *out, const struct record *words);
