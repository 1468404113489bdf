// Lists the operators that a model's outputs depend on.
#ifndef BF_COMPILER_ONNX_SURVEY_H
#define BF_COMPILER_ONNX_SURVEY_H

#include "compiler/onnx/model.h"

typedef struct bf_survey_entry {
  const bf_onnx_node *first;  // of the nodes that use the operator
  const bf_operator *row;     // NULL if it is unsupported
  int opset;
  size_t count;
  bool is_certain;  // used outside the branches of an If too
} bf_survey_entry;

typedef BF_LIST(bf_survey_entry) bf_survey;

// Sorted by domain and name, in the model's arena. Calls of the model's own functions are followed and not listed.
bf_survey bf_survey_model(bf_onnx_model *model);
// The one error that lists every operator that is unsupported or whose shape follows from data.
BF_MUST_USE bf_status bf_survey_refusal(bf_arena *arena, bf_survey survey);

#endif
