#include <stdio.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "runtime/bfm.h"

static bool holds_source_data(const bf_request *request) {
  static const char *const endings[] = {".onnx", ".data", "_data", ".pb", ".npy", ".safetensors"};
  struct stat info;
  if (stat(request->output, &info) != 0 || !S_ISREG(info.st_mode)) return false;
  bool holds = bf_file_same(request->output, request->path);
  for (size_t i = 0; i < request->consts.count; i++)
    holds |= bf_file_same(request->output, request->consts.items[i].path);
  for (size_t i = 0; i < BF_COUNT(endings); i++)
    holds |= bf_ends_with(request->output, endings[i]) && !bf_is_bfm(request->output);
  return holds;
}

// Before the compile, so that a slip costs no time.
static bf_status check_output(const bf_request *request) {
  if (holds_source_data(request))
    return bf_bad_input("%s: -o would overwrite a model or its data. Name a new file, such as model.bfm.",
                        request->output);
  struct stat info;
  if (stat(request->output, &info) == 0 && S_ISFIFO(info.st_mode)) return BF_OK;  // a trial would end the pipe
  bf_draft trial;
  BF_TRY(bf_draft_write(request->output, NULL, 0, &trial));
  bf_draft_discard(&trial);
  return BF_OK;
}

static bf_status compile(bf_request *request, cJSON *report) {
  BF_TRY(check_output(request));
  bf_request_choose_target(request);
  cJSON *plan = NULL;
  BF_TRY(bf_compile(request->path, &request->compile, request->output, &plan));
  bf_json_merge(report, plan);
  return BF_OK;
}

static void print(bf_request *request, const cJSON *report) {
  printf("%s: ", request->output);
  bf_print_plan(report);
}

const bf_command bf_command_compile = {
    .name = "compile",
    .operand = "MODEL.onnx -o MODEL.bfm",
    .summary = "Compile an ONNX model into a .bfm",
    .details =
        "The .bfm holds the code, the schedule and the weights. Shapes are fixed here. It needs NVRTC, but no GPU.",
    .example = "bert.onnx -o bert.bfm --dim batch=1 --dim sequence=128 --precision fp16",
    .flags = BF_FLAGS_OUTPUT | BF_FLAGS_MODEL | BF_FLAGS_COMPILE,
    .run = compile,
    .print = print};
