/* The calls that take no context, and so use the process's own. */
#include "sandbox/client/handle.h"

tinyvm *tinyvm_open(const char *name, struct error *err)
{
	return tinyvm_open_in(NULL, name, err);
}

tinyvm_record *tinyvm_list(struct error *err)
{
	return tinyvm_list_in(NULL, err);
}

tinyvm_record *tinyvm_prune(struct error *err)
{
	return tinyvm_prune_in(NULL, err);
}

tinyvm_record *tinyvm_snapshot_list(struct error *err)
{
	return tinyvm_snapshot_list_in(NULL, err);
}

tinyvm_record *tinyvm_snapshot_inspect(const char *name, struct error *err)
{
	return tinyvm_snapshot_inspect_in(NULL, name, err);
}

int tinyvm_snapshot_verify(const char *name, struct error *err)
{
	return tinyvm_snapshot_verify_in(NULL, name, err);
}

int tinyvm_snapshot_remove(const char *name, struct error *err)
{
	return tinyvm_snapshot_remove_in(NULL, name, err);
}

tinyvm_record *tinyvm_image_list(struct error *err)
{
	return tinyvm_image_list_in(NULL, err);
}

tinyvm_record *tinyvm_image_inspect(const char *image, struct error *err)
{
	return tinyvm_image_inspect_in(NULL, image, err);
}

int tinyvm_image_remove(const char *name, struct error *err)
{
	return tinyvm_image_remove_in(NULL, name, err);
}
