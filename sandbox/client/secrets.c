/* Hands a sandbox's broker the values of its secrets, in a pipe that the keeper never reads. */
#include <fcntl.h>
#include <string.h>

#include "contracts/broker_proto.h"
#include "sandbox/client/handle.h"

static bool is_optional(const struct spec *spec, const char *binding)
{
	for (size_t i = 0; i < spec->secrets_if_set.count; i++) {
		if (!strcmp(spec->secrets_if_set.items[i], binding))
			return true;
	}
	return false;
}

void secrets_list_absent(const tinyvm_context *context, const struct spec *spec,
			 struct record *request)
{
	for (size_t i = 0; i < spec->secrets.count; i++) {
		const char *binding = spec->secrets.items[i];

		if (is_optional(spec, binding) && !context_secret(context, binding))
			record_add(request, RECORD_ITEM, "absent-secret", binding);
	}
}

static int add_secret(struct buf *values, const tinyvm_context *context, const struct spec *spec,
		      const char *binding, struct error *err)
{
	const char *value = context_secret(context, binding);
	int name_bytes = (int)strcspn(binding, "@");

	if (!value && is_optional(spec, binding))
		return 0;
	if (!value && context)
		return error_set(err, EINVAL, "secret %s: the context has no value for it",
				 binding);
	if (!value)
		return error_set(err, EINVAL,
				 "--secret %s: the variable is not set; export it first", binding);
	for (size_t i = 0; i < spec->env.count; i++) {
		const char *pair = spec->env.items[i];

		if (!strncmp(pair, binding, (size_t)name_bytes) && pair[name_bytes] == '=')
			return error_set(
				err, EINVAL,
				"--env %.*s would show the guest what --secret hides; drop one of them",
				name_bytes, binding);
	}
	buf_printf(values, "%.*s=%s%c", name_bytes, binding, value, '\0');
	return 0;
}

static int gather(struct buf *values, const tinyvm_context *context, const struct spec *spec,
		  struct error *err)
{
	static const char *const proxies[] = {BROKER_PROXY_VARIABLES};

	for (size_t i = 0; i < spec->secrets.count; i++) {
		if (add_secret(values, context, spec, spec->secrets.items[i], err) < 0)
			return -1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(proxies); i++) {
		const char *text = context_variable(context, proxies[i]);

		if (text)
			buf_printf(values, "%s=%s%c", proxies[i], text, '\0');
	}
	return values->failed ? error_set(err, ENOMEM, "out of memory") : 0;
}

static int fill_pipe(const struct buf *values, int *fd, struct error *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "cannot pass on the secrets");
	AUTO_CLOSE int write_fd = ends[1];

	*fd = ends[0];
	fcntl(*fd, F_SETFL, 0);
	if (buf_size(values) &&
	    write(write_fd, buf_data(values), buf_size(values)) != (ssize_t)buf_size(values))
		return error_set(err, E2BIG,
				 "the secrets are too long; together they may have 64 KiB");
	return 0;
}

int secrets_open(const tinyvm_context *context, const struct spec *spec, int *fd, struct error *err)
{
	AUTO_BUF struct buf values = {0};

	if (!spec->secrets.count && !spec->allow_list)
		return 0;
	int result = gather(&values, context, spec, err) < 0 ? -1 : fill_pipe(&values, fd, err);

	if (values.memory)
		explicit_bzero(values.memory, values.capacity);
	return result;
}
