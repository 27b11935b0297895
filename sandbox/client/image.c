/* The calls about a sandbox's own image: its entry point, by Docker's rules, and its export. */
#include <string.h>

#include "sandbox/client/handle.h"
#include "sandbox/images/image_store.h"

static void put_values(struct buf *words, const struct record *facts, const char *key)
{
	struct record_entry entry;

	for (struct reader all = record_reader(facts); record_next(&all, &entry);) {
		if (!strcmp(entry.key, key))
			buf_put_string(words, entry.value);
	}
}

/* The pointers, and behind them the strings. */
static const char **to_vector(const struct buf *words, struct error *err)
{
	size_t size_bytes = buf_size(words), count = 0;

	for (size_t i = 0; i < size_bytes; i++)
		count += !buf_data(words)[i];
	const char **argv =
		words->failed ? NULL : calloc(1, (count + 1) * sizeof(*argv) + size_bytes);

	if (!argv) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	const char *word = count ? memcpy(&argv[count + 1], buf_data(words), size_bytes) : NULL;

	for (size_t i = 0; i < count; i++, word += strlen(word) + 1)
		argv[i] = word;
	return argv;
}

const char **tinyvm_image_command(tinyvm *vm, const char *const *argv, const tinyvm_config *config,
				  struct error *err)
{
	AUTO_SPEC struct spec spec = {0};
	AUTO_BUF struct buf words = {0};
	char base[PATH_MAX];

	if (spec_parse(&spec, config, err) < 0)
		return NULL;
	const char *own = spec.entrypoint, *image = spec.image;

	if (own && strcmp(own, "none") != 0)
		buf_put_string(&words, own);
	/* A sandbox that keeps its disk may have outlived what the name then stood for. */
	if (image && store_has(&vm->store, STORE_BASE))
		image = store_path(&vm->store, STORE_BASE, base);
	tinyvm_record *facts =
		image && !own ? tinyvm_image_inspect_in(vm->context, image, err) : NULL;

	if (image && !own && !facts)
		return NULL;
	if (facts)
		put_values(&words, &facts->record, "entrypoint");
	if (facts && (!argv || !*argv))
		put_values(&words, &facts->record, "cmd");
	tinyvm_record_free(facts);
	for (; argv && *argv; argv++)
		buf_put_string(&words, *argv);
	return to_vector(&words, err);
}

int tinyvm_image_export(tinyvm *vm, const char *path, tinyvm_image_progress_fn *progress,
			void *context, struct error *err)
{
	char file[PATH_MAX];

	if (context_path(vm->context, path, file, err) < 0)
		return -1;
	return image_export(&vm->store, file, progress, context, err);
}
