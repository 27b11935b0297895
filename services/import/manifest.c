/* Follows a bundle's JSON from its index to one image's layers and defaults, checking each step. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "services/import/import.h"

#define MAX_JSON_BYTES (4 * MIB)
#define MAX_NESTING 4
#define AGAIN "fetch or save it again"

static const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static json_t *parse(const char *name, const void *data, size_t size_bytes, struct error *err)
{
	json_error_t fault;
	json_t *json = json_loadb(data, size_bytes, 0, &fault);

	if (!json)
		error_set(err, EINVAL, "%.200s is not JSON (%s); " AGAIN, name, fault.text);
	return json;
}

/* Checks it against `digest`, or fills that in if it is empty. */
static json_t *load(const char *name, char digest[DIGEST_TEXT_BYTES], struct error *err)
{
	static uint8_t text[MAX_JSON_BYTES];
	struct piece piece;

	if (bundle_find(name, &piece, err) < 0)
		return NULL;
	if (piece.size_bytes > sizeof(text) ||
	    io_pread_all(piece.fd, text, piece.size_bytes, piece.offset) < 0) {
		error_set(err, EINVAL, "%.200s is unreadable, or over the limit of 4M", name);
		return NULL;
	}
	if (!*digest)
		digest_sha256(text, piece.size_bytes, digest);
	struct digest *check = digest_begin(digest);

	digest_add(check, text, piece.size_bytes);
	if ((check ? digest_end(check, err) : error_set(err, ENOMEM, "out of memory")) < 0) {
		error_prefix(err, "%.200s", name);
		return NULL;
	}
	return parse(name, text, piece.size_bytes, err);
}

static int take_digest(const char *text, char digest[DIGEST_TEXT_BYTES], struct error *err)
{
	if (!digest_is_valid(text))
		return error_set(err, EINVAL, "'%.140s' is no SHA-256 or SHA-512 digest; " AGAIN,
				 text ? text : "");
	snprintf(digest, DIGEST_TEXT_BYTES, "%s", text);
	return 0;
}

/* An OCI layout keeps a blob in blobs/ALGORITHM, and skopeo's `dir` at its top. */
static const char *blob_name(const json_t *descriptor, bool in_layout,
			     char digest[DIGEST_TEXT_BYTES], struct error *err)
{
	static char name[DIGEST_TEXT_BYTES + 8];

	if (take_digest(text_of(descriptor, "digest"), digest, err) < 0)
		return NULL;
	snprintf(name, sizeof(name), "blobs/%s", digest);
	*strchr(name, ':') = '/';
	return in_layout ? name : strrchr(name, '/') + 1;
}

static bool runs_here(const json_t *platform)
{
	const char *os = text_of(platform, "os"), *architecture = text_of(platform, "architecture");

	return (!*os || !strcmp(os, "linux")) &&
	       (!*architecture || !strcmp(architecture, OCI_ARCHITECTURE));
}

static int refuse_platform(const json_t *platform, struct error *err)
{
	return error_set(err, ENOEXEC,
			 "it is for %.40s/%.40s; get or build one for linux/" OCI_ARCHITECTURE,
			 text_of(platform, "os"), text_of(platform, "architecture"));
}

int manifest_check_config(const struct buf *config, struct error *err)
{
	json_t *json = parse("its configuration", buf_data(config), buf_size(config), err);

	return !json ? -1 : runs_here(json) ? 0 : refuse_platform(json, err);
}

static void label_list(const char *key, const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *item = json_string_value(json_array_get(list, i));

		if (item)
			record_add(&job.label, RECORD_ITEM, key, item);
	}
}

/* The configuration has sets as objects whose values are empty. */
static void label_set(const char *key, const json_t *set)
{
	for (void *member = json_object_iter((json_t *)set); member;
	     member = json_object_iter_next((json_t *)set, member))
		record_add(&job.label, RECORD_ITEM, key, json_object_iter_key(member));
}

static int apply_config(const json_t *config, const char *digest, struct manifest *manifest,
			struct error *err)
{
	const json_t *diff_ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
	const json_t *defaults = json_object_get(config, "config");
	const char *workdir = text_of(defaults, "WorkingDir");

	if (!runs_here(config))
		return refuse_platform(config, err);
	if (!json_object_get(config, "rootfs") ||
	    json_array_size(diff_ids) != manifest->layer_count)
		return error_set(err, EINVAL,
				 "its configuration does not describe its layers; give an image");
	for (size_t i = 0; i < manifest->layer_count; i++) {
		if (take_digest(json_string_value(json_array_get(diff_ids, i)),
				manifest->layers[i].diff_id, err) < 0)
			return -1;
	}
	record_add(&job.label, RECORD_TEXT, "id", digest);
	label_list("env", json_object_get(defaults, "Env"));
	label_list("entrypoint", json_object_get(defaults, "Entrypoint"));
	label_list("cmd", json_object_get(defaults, "Cmd"));
	label_set("volumes", json_object_get(defaults, "Volumes"));
	label_set("exposed_ports", json_object_get(defaults, "ExposedPorts"));
	if (*text_of(defaults, "StopSignal"))
		record_add(&job.label, RECORD_TEXT, "stop_signal", text_of(defaults, "StopSignal"));
	if (*text_of(defaults, "User"))
		record_add(&job.label, RECORD_TEXT, "user", text_of(defaults, "User"));
	record_add_text(&job.label, "workdir", "%s%s", *workdir == '/' ? "" : "/", workdir);
	return 0;
}

static int count_layers(const json_t *layers, struct manifest *manifest, struct error *err)
{
	manifest->layer_count = json_array_size(layers);
	if (manifest->layer_count > MAX_LAYERS)
		return error_set(err, EFBIG, "it has more than %d layers; squash them", MAX_LAYERS);
	return 0;
}

static int read_oci_image(const json_t *image, bool in_layout, struct manifest *manifest,
			  struct error *err)
{
	const json_t *layers = json_object_get(image, "layers"), *config;
	char digest[DIGEST_TEXT_BYTES];
	const char *name;

	if (!json_object_get(image, "config"))
		return error_set(err, EINVAL,
				 "its manifest is not of OCI or of Docker's schema 2; "
				 "convert it with: skopeo copy SOURCE oci:DIRECTORY");
	if (count_layers(layers, manifest, err) < 0 ||
	    !(name = blob_name(json_object_get(image, "config"), in_layout, digest, err)) ||
	    !(config = load(name, digest, err)) || apply_config(config, digest, manifest, err) < 0)
		return -1;
	for (size_t i = 0; i < manifest->layer_count; i++) {
		struct blob_source *layer = &manifest->layers[i];

		if (!(name = blob_name(json_array_get(layers, i), in_layout, layer->digest, err)) ||
		    bundle_find(name, &layer->piece, err) < 0)
			return -1;
	}
	return 0;
}

/* Docker names a configuration for its SHA-256, with something before or after. */
static void digest_in_name(const char *name, char digest[DIGEST_TEXT_BYTES])
{
	const char *last = basename(name), *colon = strchr(last, ':');

	snprintf(digest, DIGEST_TEXT_BYTES, "sha256:%.64s", colon ? colon + 1 : last);
	if (!digest_is_valid(digest))
		*digest = '\0';
}

static int read_docker_image(const json_t *image, struct manifest *manifest, struct error *err)
{
	const json_t *layers = json_object_get(image, "Layers"), *config;
	char digest[DIGEST_TEXT_BYTES];

	digest_in_name(text_of(image, "Config"), digest);
	if (count_layers(layers, manifest, err) < 0 ||
	    !(config = load(text_of(image, "Config"), digest, err)) ||
	    apply_config(config, digest, manifest, err) < 0)
		return -1;
	for (size_t i = 0; i < manifest->layer_count; i++) {
		const char *name = json_string_value(json_array_get(layers, i));

		if (bundle_find(name ? name : "", &manifest->layers[i].piece, err) < 0)
			return -1;
	}
	return 0;
}

static const char *tag_of(const json_t *image, size_t index)
{
	const json_t *annotations = json_object_get(image, "annotations");

	if (annotations && !index)
		return json_string_value(
			json_object_get(annotations, "org.opencontainers.image.ref.name"));
	return json_string_value(json_array_get(json_object_get(image, "RepoTags"), index));
}

/* "app:1" is also "docker.io/library/app:1", and so is "1". */
static bool has_tag(const json_t *image, const char *wanted, struct buf *others)
{
	const char *tag;

	for (size_t i = 0; (tag = tag_of(image, i)); i++) {
		const char *end = tag + strlen(tag) - MIN(strlen(wanted), strlen(tag));

		buf_printf(others, " %s", tag);
		if (!strcmp(end, wanted) && (end == tag || strchr("/:", end[-1])))
			return true;
	}
	return !*wanted;
}

/* At the top, the user chooses among images. Beneath it there is one image's list of platforms. */
static const json_t *choose(const json_t *images, bool at_top, struct error *err)
{
	const char *wanted = at_top ? record_text(&job.request, "tag") : "";
	const json_t *chosen = NULL, *foreign = NULL;
	AUTO_BUF struct buf tags = {0};
	bool several = false;

	for (size_t i = 0; i < json_array_size(images); i++) {
		const json_t *image = json_array_get(images, i);

		if (!has_tag(image, wanted, &tags))
			continue;
		if (!runs_here(json_object_get(image, "platform")))
			foreign = foreign ? foreign : json_object_get(image, "platform");
		else if (!chosen)
			chosen = image;
		else if (at_top && !json_object_get(image, "platform"))
			several = true;
	}
	if (chosen && !several)
		return chosen;
	if (foreign && !chosen)
		refuse_platform(foreign, err);
	else
		error_set(err, EINVAL, "it has %s; choose with --tag among:%.600s",
			  chosen ? "several images" : "no such image",
			  buf_size(&tags) ? (char *)buf_data(&tags) : " (no tags)");
	return NULL;
}

static int read_layout(struct manifest *manifest, struct error *err)
{
	char digest[DIGEST_TEXT_BYTES] = "";
	const json_t *json = load("index.json", digest, err);

	for (int depth = 0; json && depth < MAX_NESTING && json_object_get(json, "manifests");
	     depth++) {
		const json_t *chosen = choose(json_object_get(json, "manifests"), !depth, err);
		const char *name = chosen ? blob_name(chosen, true, digest, err) : NULL;

		json = name ? load(name, digest, err) : NULL;
	}
	return json ? read_oci_image(json, true, manifest, err) : -1;
}

int manifest_read(struct manifest *manifest, struct error *err)
{
	/* Docker writes both, and its own lists only the platforms that it has saved. */
	if (bundle_find("manifest.json", &(struct piece){0}, err) < 0)
		return read_layout(manifest, err);
	const json_t *json = load("manifest.json", (char[DIGEST_TEXT_BYTES]){0}, err);

	if (!json_is_array(json))
		return json ? read_oci_image(json, false, manifest, err) : -1;
	return (json = choose(json, true, err)) ? read_docker_image(json, manifest, err) : -1;
}
