/* What a sandbox may reach and be reached by: secrets at its start, rules and ports later. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/broker_proto.h"
#include "common/io.h"
#include "sandbox/client/handle.h"

static int add_secret(struct buf *values, const tinyvm_config *config, const char *binding,
		      struct error *err)
{
	AUTO_FREE char *name = strndup(binding, strcspn(binding, "@"));
	const char *value = name ? getenv(name) : NULL, *pair;

	if (!value || !*value)
		return error_set(err, EINVAL,
				 "--secret %s: the variable is not set; export it first", binding);
	for (size_t i = 0; (pair = tinyvm_config_get(config, "env", i)); i++) {
		if (!strncmp(pair, name, strlen(name)) && pair[strlen(name)] == '=')
			return error_set(
				err, EINVAL,
				"--env %s would show the guest what --secret hides; drop one of them",
				name);
	}
	buf_printf(values, "%s=%s%c", name, value, '\0');
	return 0;
}

int access_open_values(const tinyvm_config *config, int *fd, struct error *err)
{
	static const char *const proxies[] = {BROKER_PROXY_VARIABLES};
	AUTO_BUF struct buf values = {0};
	int ends[2] = {-1, -1}, result = 0;
	const char *text;

	if (!config_text(config, "secret") && !tinyvm_config_number(config, "allow-list"))
		return 0;
	for (size_t i = 0; !result && (text = tinyvm_config_get(config, "secret", i)); i++)
		result = add_secret(&values, config, text, err);
	for (size_t i = 0; i < ARRAY_SIZE(proxies); i++) {
		if ((text = getenv(proxies[i])))
			buf_printf(&values, "%s=%s%c", proxies[i], text, '\0');
	}
	if (!result && (values.failed || pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0))
		result = error_sys(err, "cannot pass on the secrets");
	if (!result && buf_size(&values) &&
	    write(ends[1], buf_data(&values), buf_size(&values)) != (ssize_t)buf_size(&values))
		result = error_set(err, E2BIG,
				   "the secrets are too long; together they may have 64 KiB");
	if (values.memory)
		explicit_bzero(values.memory, values.capacity);
	close_fd(&ends[1]);
	fcntl(ends[0], F_SETFL, 0);
	*fd = ends[0];
	return result;
}

static int allow_while_stopped(tinyvm *vm, const char *rule, struct error *err)
{
	tinyvm_config config = {0};
	struct claim claim;

	if (store_claim(&vm->store, false, &claim, err) < 0)
		return -1;
	bool done = store_read_record(&vm->store, STORE_SETTINGS, &config.values, err) == 0 &&
		    config_add_rule(&config, vm->store.name, rule, err) == 0 &&
		    store_write_record(claim.dir_fd, STORE_SETTINGS, &config.values, err) == 0;

	record_clear(&config.values);
	store_release(&claim);
	return done ? 0 : -1;
}

int tinyvm_allow(tinyvm *vm, const char *rule, struct error *err)
{
	char line[LINE_MAX_BYTES], answer[LINE_MAX_BYTES];

	if (value_rule(&(struct value){.text = rule}, err) < 0)
		return -1;
	snprintf(line, sizeof(line), "ALLOW %.300s\n", rule);
	AUTO_CLOSE int fd = request(vm, line, answer, err);

	return fd >= 0 ? 0 : err->code == ESRCH ? allow_while_stopped(vm, rule, err) : -1;
}

tinyvm_record *tinyvm_publish(tinyvm *vm, const char *ports, struct error *err)
{
	char line[LINE_MAX_BYTES], answer[LINE_MAX_BYTES];
	AUTO_RECORD tinyvm_record result = {0};

	if (value_publish(&(struct value){.text = ports}, err) < 0) {
		error_prefix(err, "port '%.200s'", ports);
		return NULL;
	}
	snprintf(line, sizeof(line), "PUBLISH %.64s\n", ports);
	AUTO_CLOSE int fd = request(vm, line, answer, err);

	if (fd < 0)
		return NULL;
	record_add(&result, RECORD_TEXT, "url", answer + MIN(strlen(answer), strlen("OK ")));
	return record_export(&result, err);
}
