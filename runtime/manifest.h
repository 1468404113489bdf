// The manifest section of a .bfm: all of an artifact but its byte sections.
#ifndef BF_RUNTIME_MANIFEST_H
#define BF_RUNTIME_MANIFEST_H

#include "base/memory.h"
#include "runtime/artifact.h"

void bf_manifest_write(const bf_artifact *artifact, bf_text *out);
// Fills the fields that the manifest holds, with lists and strings in `arena`, and checks that they are in range.
// Returns NULL, or what is wrong.
const char *bf_manifest_read(bf_bytes manifest, bf_arena *arena, bf_artifact *artifact);

#endif
