/* The two directions of tinyvm-tar. Neither has a path of the host's to do with. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "contracts/tar_proto.h"
#include "contracts/tree.h"

/* pack.c: takes a tree from the guest, and writes an archive whose top is called `root_name`. */
int tar_pack(struct tree_copy *copy, const char *root_name, struct error *err);

/* unpack.c: reads an archive, and sends the guest its entries as the contents of a directory. */
int tar_unpack(struct tree_copy *copy, struct error *err);
