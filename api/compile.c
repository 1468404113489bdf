#include "api/compile.h"

#include "api/compile_report.h"
#include "api/explain/record.h"
#include "codegen/package.h"
#include "compiler/onnx/import.h"
#include "kerneldb/target.h"
#include "passes/passes.h"

static bf_status emit(const bf_options *options, const char *name, bf_bytes bytes) {
  if (!options->emit_folder) return BF_OK;
  bf_text path = {0};
  bf_text_printf(&path, "%s/%s", options->emit_folder, name);
  bf_status status = bf_file_write(path.chars, &bytes, 1);
  bf_text_free(&path);
  return status;
}

static bf_status write_program(const bf_program *program, bf_device_code *code, const char *bfm_path, cJSON **report) {
  const bf_plan *plan = program->plan;
  BF_TRY(emit(plan->options, "model.cu", (bf_bytes){program->source.chars, program->source.length}));
  BF_TRY(bf_device_compile(program->source.chars, plan->target->sm, !plan->options->no_cache, code));
  BF_TRY(emit(plan->options, "model.ptx", code->ptx));
  BF_TRY(emit(plan->options, "model.cubin", code->cubin));
  *report = bf_compile_report(program, code);
  cJSON_AddItemToObject(*report, BF_EXPLAIN_FIELD, bf_explain_record(plan));
  char *json = cJSON_PrintUnformatted(*report);
  cJSON_DeleteItemFromObject(*report, BF_EXPLAIN_FIELD);
  bf_status status =
      json ? bf_package_write(program, code, json, bfm_path) : bf_fail(BF_CODE_UNAVAILABLE, "out of memory");
  cJSON_free(json);
  return status;
}

bf_status bf_compile_graph(bf_graph *graph, const bf_options *options, const char *bfm_path, cJSON **report) {
  *report = NULL;
  bf_plan plan;
  bf_program program = {0};
  bf_device_code code = {0};
  bf_status status = bf_plan_make(graph, options, &plan);
  if (!status) status = bf_program_make(&plan, &program);
  if (!status) status = write_program(&program, &code, bfm_path, report);
  bf_device_code_free(&code);
  bf_program_free(&program);
  bf_plan_free(&plan);
  if (status) {
    cJSON_Delete(*report);
    *report = NULL;
  }
  return status;
}

bf_status bf_compile(const char *onnx_path, const bf_options *options, const char *bfm_path, cJSON **report) {
  *report = NULL;
  bf_graph graph;
  bf_graph_init(&graph);
  bf_status status = bf_import(onnx_path, options, &graph);
  if (!status) status = bf_status_prefix(bf_compile_graph(&graph, options, bfm_path, report), "%s", onnx_path);
  bf_graph_free(&graph);
  return status;
}
