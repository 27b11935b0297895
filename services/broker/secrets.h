/* Holds the secrets, and puts them in place of their placeholders. Read-only once filled. */
#pragma once

#include "services/broker/allow_list.h"
#include "services/broker/state.h"

#define SECRETS_MAX 32
#define SECRET_MAX_BYTES (8 * KIB)
#define SECRET_PLACEHOLDER_BYTES sizeof("tinyvm-placeholder-0123456789abcdef0123456789abcdef")
#define SECRET_LOOKALIKE_BYTES 256

struct secret {
	struct rule_binding binding;
	char placeholder[SECRET_PLACEHOLDER_BYTES];
	/* For a value whose shape clients check, a second placeholder of that shape; or "". */
	char lookalike[SECRET_LOOKALIKE_BYTES];
	const char *value;
};

struct secrets {
	struct secret list[SECRETS_MAX];
	size_t count;
};

/* One bit for each entry of the list. */
typedef uint32_t secret_set;

/* Takes the value from `values`, which must outlive the secrets. */
int secrets_add(struct secrets *secrets, const char *binding_text, const struct buf *values,
		const uint8_t seed[STATE_SEED_BYTES], struct error *err);

/* Whether a secret is bound to the name, on any port. */
enum name_match secrets_match_name(const struct secrets *secrets, const char *name);
secret_set secrets_bound_to(const struct secrets *secrets, const struct destination *destination);

/*
 * Appends the text to `out` with the placeholders of `bound` replaced, and returns those that it
 * met. It gives up once `out` has more than max_bytes, which the caller must check.
 */
secret_set secrets_swap(const struct secrets *secrets, secret_set bound, const void *text,
			size_t size_bytes, struct buf *out, size_t max_bytes);
