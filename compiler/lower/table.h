// The operator table: the rows of all files in compiler/ops/.
#ifndef BF_COMPILER_LOWER_TABLE_H
#define BF_COMPILER_LOWER_TABLE_H

#include "compiler/lower/op.h"

// The opsets of ONNX's own domain whose operators the table describes.
enum { BF_OLDEST_OPSET = 1, BF_NEWEST_OPSET = 28 };

// The rows in no particular order, and NULL past the last.
const bf_operator *bf_operator_at(size_t index);
// `domain` is "" for ONNX's own. NULL if no row serves that opset.
const bf_operator *bf_operator_find(const char *domain, const char *name, int opset);

#endif
