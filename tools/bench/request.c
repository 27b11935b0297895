/* Reads the options. Those that are not the benchmark's own are settings of the sandbox. */
#include <string.h>
#include <wordexp.h>

#include "tools/bench/bench.h"

#define DEFAULT_RUNS 20
#define DEFAULT_WARMUPS 2
#define DEFAULT_TIMEOUT_MS 300000
#define SWEPT (1U << 30)
#define WHOLE (1U << 29) /* a value may have commas, so a sweep repeats the option */
#define OWN (1U << 31)
#define OPTIONAL TINYVM_VALUE_OPTIONAL

/* clang-format off */
static const tinyvm_option own_options[] = {
	{"runs", 'n', "N", OWN, .help = "Measured runs of each series (default 20)"},
	{"warmup", 0, "N", OWN, .help = "Runs before those, which do not count (default 2)"},
	{"kernel", 0, "LIST", SWEPT, .help = "Kernels to sweep over, as in default,min,./vmlinux"},
	{"cpus", 0, "LIST", SWEPT, .help = "Numbers of vCPUs to sweep over"},
	{"mem", 'm', "LIST", SWEPT, .help = "Memory sizes to sweep over", .alias = "memory"},
	{"initrd", 0, "LIST", SWEPT, .help = "Initramfs files to sweep over"},
	{"cmdline", 0, "TEXT", SWEPT | WHOLE, .help = "More arguments for the kernel; repeat it to sweep"},
	{"replace-cmdline", 0, "TEXT", SWEPT | WHOLE, .help = "The same, in place of tinyvm's own"},
	{"start", 0, "LIST", SWEPT, .help = "Kinds of start to sweep over: cold, the default, warm or auto"},
	{"from", 0, "LIST", SWEPT, .help = "Snapshots to restore, in place of booting an image"},
	{"concurrency", 0, "LIST", SWEPT | OWN, .help = "How many VMs run at once"},
	{"count", 0, "N", OWN, .help = "VMs in each run; one starts as another exits"},
	{"rate", 0, "LIST", SWEPT | OWN, .help = "Start so many VMs a second, however long each takes"},
	{"boot", 0, NULL, OWN, .help = "Time `tinyvm boot` to the guest's boot marker"},
	{"until-console", 0, "TEXT", OWN, .help = "Time it, and any --command, until this is printed"},
	{"versus", 0, "'OPTIONS'", OWN, .help = "Compare with these options, or this image, in place of those"},
	{"command", 0, "'LINE'", OWN, .help = "Compare with any command line; without IMAGE, time only that"},
	{"label", 0, "TEXT", OWN, .help = "Name the --versus or --command before it, or else the first series"},
	{"prepare", 0, "'LINE'", OWN, .help = "Run this before every run, without timing it"},
	{"no-phases", 0, NULL, OWN, .help = "Skip the second, watched run that gives the phases"},
	{"no-image-hash", 0, NULL, OWN, .help = "Do not read all of a large image for its SHA-256"},
	{"timeout", 0, "DURATION", OWN, .help = "Fail a run that takes longer (default 5m)"},
	{"keep-going", 0, NULL, OWN, .help = "Report a series that fails as failed, and go on with the rest"},
	{"json", 0, "FILE", OWN | OPTIONAL, .help = "Write statistics and samples as JSON"},
	{"csv", 0, "FILE", OWN | OPTIONAL, .help = "Write one row for each run"},
	{"svg", 0, "FILE", OWN | OPTIONAL, .help = "Draw the phases and the distribution"},
	{"cdf", 0, "FILE", OWN | OPTIONAL, .help = "Draw the cumulative distribution of all VMs, as SVG"},
	{"vm-csv", 0, "FILE", OWN | OPTIONAL, .help = "Write one row for each VM"},
	{"quiet", 'q', NULL, OWN, .help = "Show no progress"},
};
/* clang-format on */

static const char *const format_names[FORMAT_COUNT] = {"table", "json", "csv",
						       "svg",	"cdf",	"vm-csv"};

struct parser {
	struct request *request;
	struct contender *versus; /* NULL outside the text of --versus */
	char **next;
	struct error *err;
};

void request_print_help(void)
{
	char left[64];

	puts("Usage: tinyvm bench [OPTIONS] [IMAGE] [-- COMMAND...]\n"
	     "       tinyvm bench compare [--fail-above PERCENT] [--measure KEY] [--json] OLD.json NEW.json\n\n"
	     "Time repeated boots, from spawn to exit. The default is `busybox -- true`.\n"
	     "Series take turns, so that drift in the machine falls on all alike.\n\nOptions:");
	for (size_t i = 0; i < ARRAY_SIZE(own_options); i++) {
		const tinyvm_option *option = &own_options[i];
		bool optional = option->flags & OPTIONAL;

		snprintf(left, sizeof(left), "--%s%s%s%s", option->name, optional ? "[=" : " ",
			 option->argument ? option->argument : "", optional ? "]" : "");
		if (option->letter)
			printf("  -%c, %-22s %s\n", option->letter, left, option->help);
		else
			printf("      %-22s %s\n", left, option->help);
	}
	puts("\nOther options go to `tinyvm run`, or to `tinyvm boot`. A report without a FILE takes\n"
	     "the table's place on stdout.\n\nExamples:\n"
	     "  tinyvm bench --mem 128M,1G --cpus 1,4 --svg=boot.svg\n"
	     "  tinyvm bench --versus '--net none' rootfs.img -- node --version\n"
	     "  tinyvm bench --count 1000 --concurrency 50 -n 1 --cdf=parallel.svg\n"
	     "  tinyvm bench --initcalls --kernel old/vmlinux,new/vmlinux --svg=initcalls.svg\n"
	     "  tinyvm bench --boot --kernel old/vmlinux,new/vmlinux --initrd init.cpio --csv");
}

int split_words(const char *line, struct record *words, struct error *err)
{
	wordexp_t split;
	int failure = wordexp(line, &split, WRDE_NOCMD | WRDE_UNDEF);

	if (failure)
		return error_set(err, EINVAL, "cannot split '%.80s': %s", line,
				 failure == WRDE_SYNTAX	  ? "close its quotes"
				 : failure == WRDE_BADVAL ? "it names a variable that is not set"
							  : "no shell runs it; use sh -c '...'");
	for (size_t i = 0; i < split.we_wordc; i++)
		record_add(words, RECORD_TEXT, "word", split.we_wordv[i]);
	wordfree(&split);
	return 0;
}

char **words_to_argv(const struct record *words)
{
	size_t count = 0;

	while (record_get(words, "word", count))
		count++;
	char **argv = words->entries.failed ? NULL : calloc(count + 2, sizeof(*argv));

	for (size_t i = 0; argv && i < count; i++)
		argv[i] = (char *)record_get(words, "word", i);
	return argv;
}

static const tinyvm_option *option_at(size_t index)
{
	if (index < ARRAY_SIZE(own_options))
		return &own_options[index];
	index -= ARRAY_SIZE(own_options);
	for (size_t i = 0; tinyvm_option_at(i); i++) {
		if (tinyvm_option_at(i)->flags & (TINYVM_FOR_RUN | TINYVM_FOR_BOOT) && !index--)
			return tinyvm_option_at(i);
	}
	return NULL;
}

static const char *option_name(size_t index, void *context)
{
	(void)context;
	return option_at(index) ? option_at(index)->name : NULL;
}

static int parse_count(const char *name, const char *text, size_t low, size_t high, size_t *count,
		       struct error *err)
{
	*count = strtoul(text, NULL, 10);
	if (!*text || text[strspn(text, "0123456789")] || *count < low || *count > high)
		return error_set(err, EINVAL, "--%s %.80s: give a whole number from %zu to %zu",
				 name, text, low, high);
	return 0;
}

static int parse_timeout(struct request *request, const char *text, struct error *err)
{
	tinyvm_config *config = tinyvm_config_new(err);
	int result = config ? tinyvm_config_set(config, "timeout", text, err) : -1;

	request->timeout_ms = tinyvm_config_number(config, "timeout");
	tinyvm_config_free(config);
	return result < 0 ? error_set(err, err->code, "--%s", err->text) : 0;
}

static int check_rate(const char *text, struct error *err)
{
	char *end;
	double rate = strtod(text, &end);

	if (!(rate >= 0.001 && rate <= 1e6) || (*end && strcmp(end, "/s") != 0))
		return error_set(err, EINVAL, "--rate %.80s: give starts a second, as in 20 or 0.5",
				 text);
	return 0;
}

static int take_sweep(struct request *request, const char *name, const char *list,
		      struct error *err)
{
	AUTO_FREE char *copy = strdup(list);
	size_t count;

	if (!copy)
		return error_set(err, ENOMEM, "out of memory");
	for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
		if (!*item)
			return error_set(
				err, EINVAL,
				"--%s %.80s: an item is empty; put one comma between values", name,
				list);
		if (!strcmp(name, "concurrency") &&
		    parse_count(name, item, 1, BENCH_MAX_CONCURRENCY, &count, err) < 0)
			return -1;
		if (!strcmp(name, "rate") && check_rate(item, err) < 0)
			return -1;
		record_add(&request->sweep, RECORD_TEXT, name, item);
	}
	return 0;
}

static int take_rival(struct request *request, const char *name, const char *text,
		      struct error *err)
{
	if (request->rival_count == BENCH_MAX_RIVALS)
		return error_set(err, E2BIG, "give --versus and --command at most %d times in all",
				 BENCH_MAX_RIVALS);
	struct contender *rival = &request->rivals[request->rival_count++];

	if (!strcmp(name, "command"))
		rival->command_line = text;
	else
		rival->given = text;
	return 0;
}

static int take_prepare(struct request *request, const char *line, struct error *err)
{
	record_clear(&request->prepare);
	if (split_words(line, &request->prepare, err) < 0)
		return error_prefix(err, "--prepare");
	if (!*record_text(&request->prepare, "word"))
		return error_set(err, EINVAL, "--prepare is empty; name a program");
	return 0;
}

static int take_own(struct request *request, const char *name, const char *value, struct error *err)
{
	if (!strcmp(name, "runs"))
		return parse_count(name, value, 1, BENCH_MAX_RUNS, &request->runs, err);
	if (!strcmp(name, "warmup"))
		return parse_count(name, value, 0, BENCH_MAX_RUNS, &request->warmups, err);
	if (!strcmp(name, "count"))
		return parse_count(name, value, 1, BENCH_MAX_RUNS, &request->count, err);
	if (!strcmp(name, "timeout"))
		return parse_timeout(request, value, err);
	if (!strcmp(name, "prepare"))
		return take_prepare(request, value, err);
	if (!strcmp(name, "versus") || !strcmp(name, "command"))
		return take_rival(request, name, value, err);
	if (!strcmp(name, "label"))
		(request->rival_count ? &request->rivals[request->rival_count - 1] : &request->base)
			->label = value;
	for (size_t i = 0; i < FORMAT_COUNT; i++) {
		if (!strcmp(name, format_names[i]))
			request->outputs[i] = value;
	}
	if (!strcmp(name, "until-console"))
		request->until_console = value;
	request->no_image_hash |= !strcmp(name, "no-image-hash");
	request->boot |= !strcmp(name, "boot");
	request->no_phases |= !strcmp(name, "no-phases");
	request->keep_going |= !strcmp(name, "keep-going");
	request->quiet |= !strcmp(name, "quiet");
	return 0;
}

/* `value` is what was attached to the option, or NULL. */
static int take(struct parser *parser, const tinyvm_option *option, const char *value)
{
	struct request *request = parser->request;
	const char *name = option->name;

	if (value && !option->argument && option->flags & OWN)
		return error_set(parser->err, EINVAL, "--%s takes no value", name);
	if (!value && (!option->argument || option->flags & OPTIONAL))
		value = option->argument ? "-" : "true";
	if (!value && *parser->next && strcmp(*parser->next, "--") != 0)
		value = *parser->next++;
	if (!value || (!*value && option->flags & OWN))
		return error_set(parser->err, EINVAL, "--%s needs a value: --%s=%s", name, name,
				 option->argument);
	if (parser->versus && option->flags & OWN)
		return error_set(parser->err, EINVAL,
				 "--%s holds for every series; put it outside --versus", name);
	/* These leave no doubt. */
	request->boot |= !strcmp(name, "until-port") || !strcmp(name, "firecracker-config");
	/* An empty value clears a setting. */
	if (!parser->versus && option->flags & SWEPT && (option->flags & WHOLE || !*value)) {
		record_add(&request->sweep, RECORD_TEXT, name, value);
		return 0;
	}
	if (!parser->versus && option->flags & SWEPT)
		return take_sweep(request, name, value, parser->err);
	if (option->flags & OWN)
		return take_own(request, name, value, parser->err);
	record_add(&(parser->versus ? parser->versus : &request->base)->settings, RECORD_TEXT, name,
		   value);
	return 0;
}

static int take_option(struct parser *parser, const char *word)
{
	const char *equals = strchr(word, '=');
	const tinyvm_option *option;
	char name[80];

	snprintf(name, sizeof(name), "%.*s", (int)strcspn(word + 2, "="), word + 2);
	for (size_t i = 0; (option = option_at(i)); i++) {
		if (word[1] == option->letter && (option->argument || !word[2]))
			return take(parser, option, word[2] ? word + 2 + (word[2] == '=') : NULL);
		if (word[1] == '-' && (!strcmp(name, option->name) ||
				       (option->alias && !strcmp(name, option->alias))))
			return take(parser, option, equals ? equals + 1 : NULL);
	}
	const char *nearest = word[1] == '-' ? text_nearest(name, option_name, NULL) : NULL;

	if (nearest)
		return error_set(parser->err, EINVAL, "unknown option --%s; did you mean --%s?",
				 name, nearest);
	return error_set(parser->err, EINVAL,
			 "bench has no option %.80s; see `tinyvm bench --help`", word);
}

/* Stops at the command. */
static int take_words(struct parser *parser)
{
	struct contender *contender = parser->versus ? parser->versus : &parser->request->base;

	while (*parser->next) {
		const char *word = *parser->next;
		bool is_option = word[0] == '-' && word[1];

		if (!is_option && contender->image)
			break;
		parser->next++;
		if (!is_option)
			contender->image = word;
		else if (!strcmp(word, "--"))
			break;
		else if (!strcmp(word, "--help") || !strcmp(word, "-h"))
			return 1;
		else if (take_option(parser, word) < 0)
			return -1;
	}
	return 0;
}

static int parse_versus(struct request *request, struct contender *rival, struct error *err)
{
	if (split_words(rival->given, &rival->words, err) < 0)
		return error_prefix(err, "--versus");
	AUTO_FREE char **argv = words_to_argv(&rival->words);
	struct parser parser = {request, rival, argv, err};
	int result = argv ? take_words(&parser) : error_set(err, ENOMEM, "out of memory");

	if (!result && *parser.next)
		return error_set(
			err, EINVAL,
			"--versus takes options and an image, but has '%.80s'; use --command",
			*parser.next);
	return result;
}

static int choose_stdout(struct request *request, struct error *err)
{
	const char *taken = NULL;

	for (size_t i = 0; i < FORMAT_COUNT; i++) {
		if (!request->outputs[i] || strcmp(request->outputs[i], "-") != 0)
			continue;
		if (taken)
			return error_set(err, EINVAL,
					 "--%s and --%s cannot share stdout; write --%s=FILE",
					 taken, format_names[i], format_names[i]);
		taken = format_names[i];
	}
	request->outputs[FORMAT_TABLE] = taken ? NULL : "-";
	return 0;
}

int request_parse(struct request *request, char **argv, struct error *err)
{
	struct parser parser = {request, NULL, argv, err};

	*request =
		(struct request){DEFAULT_RUNS, DEFAULT_WARMUPS, .timeout_ms = DEFAULT_TIMEOUT_MS};
	int result = take_words(&parser);

	request->command = parser.next;
	for (size_t i = 0; !result && i < request->rival_count; i++) {
		if (request->rivals[i].given)
			result = parse_versus(request, &request->rivals[i], err);
	}
	if (result)
		return result;
	/* Without a count, the runs themselves start at that rate. */
	if (record_get(&request->sweep, "rate", 0) && !request->count) {
		request->count = request->runs;
		request->runs = 1;
	}
	if (record_get(&request->sweep, "rate", 0) && record_get(&request->sweep, "concurrency", 0))
		return error_set(
			err, EINVAL,
			"--rate starts each VM on time, however many run; leave out --concurrency");
	if ((request->boot || request->until_console) && *request->command)
		return error_set(err, EINVAL, "--boot runs no command; leave out '%.80s'",
				 *request->command);
	return choose_stdout(request, err);
}

bool request_has_export(const struct request *request)
{
	size_t format = FORMAT_TABLE + 1;

	while (format < FORMAT_COUNT && !request->outputs[format])
		format++;
	return format < FORMAT_COUNT;
}

void request_free(struct request *request)
{
	record_clear(&request->sweep);
	record_clear(&request->prepare);
	record_clear(&request->base.settings);
	for (size_t i = 0; i < request->rival_count; i++) {
		record_clear(&request->rivals[i].settings);
		record_clear(&request->rivals[i].words);
	}
}
