// The text form of expressions.
#ifndef BF_COMPILER_PRINT_H
#define BF_COMPILER_PRINT_H

#include "compiler/graph.h"

// Appends `expr` on one line. A part that is large and occurs twice is named where it first occurs: `$7=...`.
void bf_expr_print(bf_text *text, bf_expr expr);

#endif
