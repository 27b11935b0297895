/* An answer: a record that is given to the library's caller, who sees it as a tinyvm_record. */
#pragma once

#include "common/record.h"
#include "sandbox/tinyvm.h"

struct tinyvm_record {
	struct record record;
};

/* Moves the entries into an answer, which the caller frees. */
tinyvm_record *answer_take(struct record *record, struct error *err);
