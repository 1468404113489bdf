#include "api/verify.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "api/case.h"
#include "api/compare.h"
#include "compiler/evaluate.h"
#include "compiler/onnx/describe.h"
#include "compiler/onnx/import.h"

// What all data sets add up to.
typedef struct verdict {
  cJSON *report, *outputs;
  double error, tolerance;
  bf_text faults;
} verdict;

// One compile and one run.
typedef struct trial {
  const bf_verify_options *options;
  const char *model_path, *set;  // with no set, the reference evaluator says what to expect
  bf_arena arena;
  bf_options compile;  // with lists of shapes and constants of its own
  bf_tensor_list inputs, expected;
  bf_graph graph;
  bf_runner runner;
} trial;

// The inputs fix the shapes, and stand in for operands that must be constants. The user's flags come first.
static void bind_options(trial *t) {
  const bf_options *given = t->options->compile;
  t->compile = *given;
  memset(&t->compile.shapes, 0, sizeof t->compile.shapes);
  memset(&t->compile.consts, 0, sizeof t->compile.consts);
  for (size_t i = 0; i < given->shapes.count; i++) BF_PUSH(t->compile.shapes, given->shapes.items[i]);
  for (size_t i = 0; i < given->consts.count; i++) BF_PUSH(t->compile.consts, given->consts.items[i]);
  for (size_t i = 0; i < t->inputs.count; i++) {
    const bf_named_tensor *input = &t->inputs.items[i];
    bool has_shape = false, has_value = false;
    for (size_t k = 0; k < given->shapes.count; k++)
      has_shape |= strcmp(given->shapes.items[k].input, input->name) == 0;
    for (size_t k = 0; k < given->consts.count; k++)
      has_value |= strcmp(given->consts.items[k].input, input->name) == 0;
    if (has_value) continue;
    if (!has_shape) BF_PUSH(t->compile.shapes, (bf_shape_option){input->name, input->tensor.shape});
    BF_PUSH(t->compile.consts, (bf_const_option){input->name, input->tensor, .if_needed = true});
  }
}

static bf_tensor tensor_of(const bf_port *port) { return (bf_tensor){port->node->dtype, port->node->shape, NULL}; }

// Appends random values for the inputs that have none, and evaluates the graph.
static bf_status evaluate_within(trial *t, int64_t bound, bf_tensor *outputs) {
  bf_tensor *inputs = bf_arena_alloc(&t->arena, t->graph.inputs.count, sizeof *inputs);
  for (size_t i = 0; i < t->graph.inputs.count; i++) {
    const char *name = t->graph.inputs.items[i].name;
    const bf_named_tensor *given = bf_tensor_find(&t->inputs, name);
    inputs[i] = tensor_of(&t->graph.inputs.items[i]);
    if (given) {
      BF_TRY(bf_tensor_expect(given, &inputs[i]));
      inputs[i] = given->tensor;
    } else {
      BF_TRY(bf_tensor_randomise(&inputs[i], name, t->options->run->emulator.seed, bound, &t->arena));
      BF_PUSH(t->inputs, (bf_named_tensor){name, t->model_path, inputs[i]});
    }
  }
  return bf_status_prefix(bf_graph_evaluate(&t->graph, inputs, &t->arena, outputs), "%s: the reference evaluator",
                          t->model_path);
}

static bf_status evaluate(trial *t) {
  bf_tensor *outputs = bf_arena_alloc(&t->arena, t->graph.outputs.count, sizeof *outputs);
  const size_t given = t->inputs.count;
  bf_status status = BF_OK;
  for (size_t i = 0; i == 0 || (status && t->inputs.count > given && i < BF_COUNT(bf_random_bounds)); i++) {
    bf_status_free(status);
    t->inputs.count = given;
    status = evaluate_within(t, bf_random_bounds[i], outputs);
  }
  for (size_t i = 0; i < t->graph.outputs.count; i++) BF_PUSH(t->expected, (bf_named_tensor){.tensor = outputs[i]});
  return status;
}

static const bf_node *find_port(const bf_port *ports, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(ports[i].name, name) == 0) return ports[i].node;
  return NULL;
}

static bf_status refuse_growing_states(trial *t) {
  for (size_t i = 0; i < t->compile.states.count; i++) {
    const bf_state_option *state = &t->compile.states.items[i];
    const bf_node *before = find_port(t->graph.inputs.items, t->graph.inputs.count, state->input);
    const bf_node *after = find_port(t->graph.outputs.items, t->graph.outputs.count, state->output);
    if (before && after && !bf_shape_equal(&before->shape, &after->shape))
      return bf_bad_input(
          "%s: output %s has another shape than its input, so it cannot be compared with their state. "
          "Verify without --state.",
          t->model_path, bf_quoted(state->output, &t->arena));
  }
  return BF_OK;
}

// Otherwise the importer would blame a --shape flag that the user never gave.
static bf_status take_given_inputs(trial *t) {
  const bf_tensor_list *given = t->options->inputs;
  bf_description model = {0};
  bf_status status = given->count ? bf_describe(t->model_path, &model) : BF_OK;
  for (size_t i = 0; i < given->count && !status; i++) {
    bool known = false;
    for (size_t k = 0; k < model.inputs.count; k++)
      known |= strcmp(model.inputs.items[k].name, given->items[i].name) == 0;
    if (!known)
      status = bf_bad_input("%s: the model has no input %s. `blockfuse inspect` lists its inputs.", t->model_path,
                            bf_quoted(given->items[i].name, &t->arena));
    BF_PUSH(t->inputs, given->items[i]);
  }
  bf_description_free(&model);
  return status;
}

static bf_status prepare(trial *t) {
  if (t->set) BF_TRY(bf_case_read(t->set, t->model_path, &t->arena, &t->inputs, &t->expected));
  BF_TRY(take_given_inputs(t));
  bind_options(t);
  BF_TRY(bf_import(t->model_path, &t->compile, &t->graph));
  BF_TRY(refuse_growing_states(t));
  if (!t->set) BF_TRY(evaluate(t));
  if (t->expected.count != t->graph.outputs.count)
    return bf_bad_input("%s: the model has %zu outputs, and the folder has %zu. Give each an output_N.pb.", t->set,
                        t->graph.outputs.count, t->expected.count);
  for (size_t i = 0; i < t->expected.count; i++) t->expected.items[i].name = t->graph.outputs.items[i].name;
  return BF_OK;
}

// The run's value for the graph's next output, which may have become a state. *plain counts those that did not.
static bf_status find_result(trial *t, const bf_named_tensor *expected, size_t *plain, const bf_tensor **result) {
  for (size_t i = 0; i < t->compile.states.count; i++) {
    if (strcmp(t->compile.states.items[i].output, expected->name) != 0) continue;
    size_t index = 0;
    BF_TRY(bf_model_find(t->runner.model, BF_ROLE_STATE, t->compile.states.items[i].input, &index));
    *result = &t->runner.states[index];
    return BF_OK;
  }
  if (*plain == bf_model_port_count(t->runner.model, BF_ROLE_OUTPUT))
    return bf_fail(BF_CODE_FAILED, "the compiled model lacks output %s.", bf_quoted(expected->name, &t->arena));
  *result = &t->runner.outputs[(*plain)++];
  return BF_OK;
}

static void print_element(bf_text *text, const bf_tensor *tensor, int64_t index) {
  const bf_scalar value = bf_element_read(tensor->dtype, tensor->data, index);
  if (bf_dtype_is_float(tensor->dtype)) {
    bf_text_printf(text, "%.9g", value.f);
  } else {
    bf_text_printf(text, tensor->dtype == BF_U64 ? "%" PRIu64 : "%" PRId64, value.i);
  }
}

static void describe_fault(bf_text *text, const bf_tensor *got, const bf_tensor *expected, const bf_comparison *found,
                           double tolerance) {
  if (found->mismatches) {
    bf_text_printf(text, "%" PRId64 " of its values must match exactly and do not", found->mismatches);
  } else {
    bf_text_printf(text, "relative L2 error %.2e, worst element %.2e, tolerance %.2g", found->error, found->worst,
                   tolerance);
  }
  bf_shape place = got->shape;
  for (int64_t axis = place.rank, rest = found->at; axis-- > 0; rest /= got->shape.dims[axis])
    place.dims[axis] = rest % got->shape.dims[axis];
  bf_text_printf(text, ". At ");
  bf_shape_print(text, &place);
  bf_text_printf(text, " it is ");
  print_element(text, got, found->at);
  bf_text_printf(text, ", not ");
  print_element(text, expected, found->at);
  bf_text_printf(text, ".");
}

static void judge(trial *t, const bf_tensor *got, const bf_named_tensor *expected, verdict *v) {
  const bf_tensor *want = &expected->tensor;
  const double asked = t->options->tolerance;
  const double tolerance = asked >= 0 ? asked : bf_default_tolerance(t->compile.precision, got->dtype);
  const bool alike = got->dtype == want->dtype && bf_shape_equal(&got->shape, &want->shape);
  const bf_comparison found = alike ? bf_compare(got, want) : (bf_comparison){.mismatches = 1};
  const bool passed = bf_comparison_passes(&found, tolerance);
  v->error = fmax(v->error, found.error);
  v->tolerance = fmax(v->tolerance, tolerance);
  cJSON *row = cJSON_CreateObject();
  cJSON_AddItemToArray(v->outputs, row);
  cJSON_AddStringToObject(row, "name", expected->name);
  if (t->set) cJSON_AddStringToObject(row, "data_set", strrchr(t->set, '/') + 1);
  cJSON_AddBoolToObject(row, "passed", passed);
  cJSON_AddNumberToObject(row, "relative_error", found.error);
  cJSON_AddNumberToObject(row, "worst_element", found.worst);
  cJSON_AddNumberToObject(row, "mismatches", (double)found.mismatches);
  cJSON_AddNumberToObject(
      row, "not_finite",
      alike && bf_dtype_is_float(got->dtype) ? (double)(bf_shape_count(&got->shape) - found.finite) : 0);
  cJSON_AddNumberToObject(row, "tolerance", tolerance);
  if (passed) return;
  bf_text_printf(&v->faults, "%s%s: output %s is wrong: ", v->faults.length ? "\n" : "",
                 t->set ? t->set : t->model_path, bf_quoted(expected->name, &t->arena));
  if (alike) {
    describe_fault(&v->faults, got, want, &found, tolerance);
  } else {
    bf_text_printf(&v->faults, "it is %s, not %s.", bf_tensor_type(got, &t->arena), bf_tensor_type(want, &t->arena));
  }
}

static bf_status run_and_judge(trial *t, verdict *v) {
  cJSON *compiled = NULL;
  bf_status status = bf_runner_compile(&t->runner, &t->graph, &t->compile, t->options->run, &compiled);
  if (!status) status = bf_runner_bind(&t->runner, &t->inputs);
  if (!status) status = bf_runner_run(&t->runner);
  if (!status && !cJSON_HasObjectItem(v->report, "compile")) {
    cJSON_AddItemToObject(v->report, "compile", cJSON_Duplicate(compiled, true));
    bf_runner_report(&t->runner, v->report);
  }
  cJSON_Delete(compiled);
  BF_TRY(bf_status_prefix(status, "%s", t->model_path));
  for (size_t i = 0, plain = 0; i < t->expected.count; i++) {
    const bf_tensor *got = NULL;
    BF_TRY(find_result(t, &t->expected.items[i], &plain, &got));
    judge(t, got, &t->expected.items[i], v);
  }
  return BF_OK;
}

static bf_status run_trial(const char *model_path, const char *set, const bf_verify_options *options, verdict *v) {
  trial t = {.options = options, .model_path = model_path, .set = set};
  bf_graph_init(&t.graph);
  bf_status status = prepare(&t);
  if (!status) status = run_and_judge(&t, v);
  bf_runner_close(&t.runner);
  bf_graph_free(&t.graph);
  BF_RELEASE(t.compile.shapes);
  BF_RELEASE(t.compile.consts);
  BF_RELEASE(t.inputs);
  BF_RELEASE(t.expected);
  bf_arena_free(&t.arena);
  return status;
}

bf_status bf_verify_reference(const char *path, const bf_verify_options *options, bf_arena *arena,
                              bf_tensor_list *inputs, bf_tensor_list *expected) {
  trial t = {.options = options, .model_path = path, .arena = *arena, .inputs = *inputs, .expected = *expected};
  for (size_t i = 0; i < options->inputs->count; i++) BF_PUSH(t.inputs, options->inputs->items[i]);
  bf_graph_init(&t.graph);
  bf_status status = bf_import(path, options->compile, &t.graph);
  if (!status) status = evaluate(&t);
  for (size_t i = 0; i < t.inputs.count; i++)
    t.inputs.items[i].name = bf_arena_printf(&t.arena, "%s", t.inputs.items[i].name);
  bf_graph_free(&t.graph);
  *arena = t.arena;
  *inputs = t.inputs;
  *expected = t.expected;
  return status;
}

static bf_status verify_case(const char *folder, const bf_verify_options *options, verdict *v) {
  if (options->inputs->count)
    return bf_bad_input("%s: a test case has inputs of its own. Drop --input, or name the .onnx file.", folder);
  bf_arena arena = {0};
  bf_path_list sets = {0};
  const size_t length = strlen(folder);
  if (length > 1 && folder[length - 1] == '/') folder = bf_arena_printf(&arena, "%.*s", (int)length - 1, folder);
  bf_status status = bf_case_sets(folder, &arena, &sets);
  for (size_t i = 0; i < sets.count && !status; i++)
    status = run_trial(bf_arena_printf(&arena, "%s/model.onnx", folder), sets.items[i], options, v);
  BF_RELEASE(sets);
  bf_arena_free(&arena);
  return status;
}

bf_status bf_verify(const char *path, const bf_verify_options *options, cJSON *report) {
  struct stat info;
  const bool is_case = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
  verdict v = {.report = report, .outputs = cJSON_CreateArray()};
  bf_status status = is_case ? verify_case(path, options, &v) : run_trial(path, NULL, options, &v);
  if (status) {
    cJSON_Delete(v.outputs);
  } else {
    cJSON_AddBoolToObject(report, "passed", !v.faults.length);
    cJSON_AddStringToObject(report, "reference", is_case ? "case" : "evaluator");
    cJSON_AddNumberToObject(report, "relative_error", v.error);
    cJSON_AddNumberToObject(report, "tolerance", v.tolerance);
    cJSON_AddItemToObject(report, "outputs", v.outputs);
    if (v.faults.length) status = bf_fail(BF_CODE_FAILED, "%s", v.faults.chars);
  }
  bf_text_free(&v.faults);
  return status;
}
