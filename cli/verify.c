#include "api/verify.h"

#include <stdio.h>
#include <string.h>

#include "api/compare.h"
#include "cli/command.h"

static bf_status verify(bf_request *request, cJSON *report) {
  bf_request_choose_target(request);
  const bf_verify_options options = {&request->compile, &request->run, &request->inputs, request->tolerance};
  return bf_verify(request->path, &options, report);
}

static void print_output(bf_request *request, const cJSON *row) {
  const char *set = bf_json_string(row, "data_set");
  printf("%s %s%s%s: relative L2 error %.2e, worst element %.2e", bf_json_flag(row, "passed") ? "ok   " : "WRONG", set,
         *set ? " " : "", bf_quoted(bf_json_string(row, "name"), &request->arena),
         bf_json_number(row, "relative_error"), bf_json_number(row, "worst_element"));
  if (bf_json_number(row, "mismatches") > 0) printf(", %.0f mismatches", bf_json_number(row, "mismatches"));
  if (bf_json_number(row, "not_finite") > 0) printf(", %.0f values NaN or infinite", bf_json_number(row, "not_finite"));
  printf("\n");
}

static void print(bf_request *request, const cJSON *report) {
  const double launches = bf_json_number(report, "launches");
  printf("%.0f operators in %.0f launch%s on the %s, against %s\n",
         bf_json_number(cJSON_GetObjectItem(report, "compile"), "nodes"), launches, launches == 1 ? "" : "es",
         bf_json_string(report, "device_name"),
         strcmp(bf_json_string(report, "reference"), "case") == 0 ? "the case's outputs" : "the reference evaluator");
  const cJSON *row = NULL;
  cJSON_ArrayForEach(row, cJSON_GetObjectItem(report, "outputs")) print_output(request, row);
  printf("%s: relative L2 error %.2e, tolerance %g (%d times that for the worst element)\n",
         bf_json_flag(report, "passed") ? "passed" : "FAILED", bf_json_number(report, "relative_error"),
         bf_json_number(report, "tolerance"), BF_WORST_ELEMENT_FACTOR);
}

const bf_command bf_command_verify = {
    .name = "verify",
    .operand = "CASE_DIR|MODEL.onnx",
    .summary = "Compile a model, run it and check the results",
    .details =
        "A folder in ONNX's test layout brings its own inputs, shapes and expected outputs. A model is checked "
        "against\n"
        "the float64 reference evaluator, on random values for every input that --input does not give.\n"
        "Integers, booleans, NaNs and infinities must match exactly. Wrong values exit with 1.",
    .example = "bert.onnx --dim batch=1 --dim sequence=128 --precision fp16 --check",
    .flags = BF_FLAGS_INPUT | BF_FLAGS_MODEL | BF_FLAGS_COMPILE | BF_FLAGS_DEVICE | BF_FLAGS_TOLERANCE,
    .run = verify,
    .print = print};
