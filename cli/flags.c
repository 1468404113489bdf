#include "cli/flags.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_BLOCKS = 1 << 20, MOST_RUNS = 10000000, MOST_SMS = 65536 };

static bf_status read_whole(const char *text, uint64_t least, uint64_t most, uint64_t *out) {
  char *end = NULL;
  errno = 0;
  *out = strtoull(text, &end, 10);
  if (*text >= '0' && *text <= '9' && !*end && !errno && *out >= least && *out <= most) return BF_OK;
  return bf_bad_input("give a whole number from %" PRIu64 " to %" PRIu64 ".", least, most);
}

static bf_status read_count(const char *text, int most, int *out) {
  uint64_t value = 0;
  BF_TRY(read_whole(text, 1, (uint64_t)most, &value));
  *out = (int)value;
  return BF_OK;
}

// `choices` is such as "a|b|c". Sets *out to the place of `text` in it.
static bf_status read_choice(const char *text, const char *choices, int *out) {
  const char *at = choices;
  for (*out = 0; *at; ++*out) {
    const size_t length = strcspn(at, "|");
    if (strlen(text) == length && strncasecmp(text, at, length) == 0) return BF_OK;
    at += length + (at[length] == '|');
  }
  return bf_bad_input("give one of %s.", choices);
}

// A name may hold '=', so the last one splits.
static bf_status split(bf_request *request, const char *text, const char *example, const char **name,
                       const char **value) {
  const char *sign = strrchr(text, '=');
  if (!sign || sign == text) return bf_bad_input("give a name, '=' and a value, for example %s", example);
  *name = bf_arena_printf(&request->arena, "%.*s", (int)(sign - text), text);
  *value = sign + 1;
  return BF_OK;
}

static bf_status given_twice(bf_request *request, const char *name) {
  return bf_bad_input("%s is given twice. Keep one.", bf_quoted(name, &request->arena));
}

static bf_status read_dim(bf_request *request, const char *text) {
  const char *name = NULL, *number = NULL;
  uint64_t value = 0;
  BF_TRY(split(request, text, "sequence=128", &name, &number));
  BF_TRY(read_whole(number, 0, BF_MAX_ELEMENTS, &value));
  for (size_t i = 0; i < request->compile.dims.count; i++) {
    const bf_dim_option *old = &request->compile.dims.items[i];
    if (strcmp(old->name, name) == 0) return old->value == (int64_t)value ? BF_OK : given_twice(request, name);
  }
  BF_PUSH(request->compile.dims, (bf_dim_option){name, (int64_t)value});
  return BF_OK;
}

static bf_status read_sizes(const char *at, bf_shape *shape) {
  while (*at) {
    if (shape->rank == BF_MAX_RANK) return bf_bad_input("a shape has %d dimensions at most.", BF_MAX_RANK);
    char *end = NULL;
    shape->dims[shape->rank++] = strtoll(at, &end, 10);
    if (*at < '0' || *at > '9' || (*end && (!strchr("xX,", *end) || !end[1])))
      return bf_bad_input("give whole numbers with 'x' between them, for example 1x3x224x224");
    at = end + (*end != '\0');
  }
  if (bf_shape_count(shape) >= 0) return BF_OK;
  return bf_bad_input("a tensor has %" PRId64 " elements at most. Give smaller sizes.", BF_MAX_ELEMENTS);
}

static bf_status read_shape(bf_request *request, const char *text) {
  bf_shape_option option = {0};
  const char *sizes = NULL;
  BF_TRY(split(request, text, "image=1x3x224x224", &option.input, &sizes));
  BF_TRY(read_sizes(sizes, &option.shape));
  for (size_t i = 0; i < request->compile.shapes.count; i++) {
    const bf_shape_option *old = &request->compile.shapes.items[i];
    if (strcmp(old->input, option.input) == 0)
      return bf_shape_equal(&old->shape, &option.shape) ? BF_OK : given_twice(request, option.input);
  }
  BF_PUSH(request->compile.shapes, option);
  return BF_OK;
}

// The file is read later, once every flag is known to be good.
static bf_status note_tensor(bf_request *request, const char *text, bf_tensor_list *list) {
  bf_named_tensor tensor = {0};
  BF_TRY(split(request, text, "image=image.npy", &tensor.name, &tensor.path));
  if (!*tensor.path) return bf_bad_input("name a .npy or .pb file after the '='.");
  const bf_named_tensor *old = bf_tensor_find(list, tensor.name);
  if (old) return strcmp(old->path, tensor.path) == 0 ? BF_OK : given_twice(request, tensor.name);
  BF_PUSH(*list, tensor);
  return BF_OK;
}

static bf_status read_const(bf_request *request, const char *text) {
  return note_tensor(request, text, &request->consts);
}
static bf_status read_input(bf_request *request, const char *text) {
  return note_tensor(request, text, &request->inputs);
}

static bf_status read_state(bf_request *request, const char *text) {
  bf_state_option state = {0};
  BF_TRY(split(request, text, "present.0.key=past.0.key", &state.output, &state.input));
  for (size_t i = 0; i < request->compile.states.count; i++) {
    if (strcmp(request->compile.states.items[i].output, state.output) == 0) return given_twice(request, state.output);
    if (strcmp(request->compile.states.items[i].input, state.input) == 0) return given_twice(request, state.input);
  }
  BF_PUSH(request->compile.states, state);
  return BF_OK;
}

// In the order of their enums.
static const char precisions[] = "model|tf32|fp16|bf16", levels[] = "auto|0|1|2", devices[] = "auto|gpu|emulator";

static bf_status read_precision(bf_request *request, const char *text) {
  int choice = 0;
  BF_TRY(read_choice(text, precisions, &choice));
  request->compile.precision = (bf_precision)choice;
  return BF_OK;
}

static bf_status read_level(bf_request *request, const char *text) {
  int choice = 0;
  BF_TRY(read_choice(text, levels, &choice));
  request->compile.level = (bf_level)choice;
  request->has_level = true;
  return BF_OK;
}

static bf_status read_device(bf_request *request, const char *text) {
  int choice = 0;
  BF_TRY(read_choice(text, devices, &choice));
  request->run.device = (bf_device_choice)choice;
  return BF_OK;
}

static bf_status read_tolerance(bf_request *request, const char *text) {
  char *end = NULL;
  request->tolerance = strtod(text, &end);
  if (end > text && !*end && isfinite(request->tolerance) && request->tolerance >= 0) return BF_OK;
  return bf_bad_input("give a number that is not negative, for example 1e-3");
}

static bf_status read_budget(bf_request *request, const char *text) {
  char *end = NULL;
  request->budget = strtod(text, &end);
  if (end > text && !*end && request->budget > 0) return BF_OK;
  return bf_bad_input("give a number of seconds above 0, for example 120");
}

#define TEXT_FLAG(function, field)                                   \
  static bf_status function(bf_request *request, const char *text) { \
    request->field = text;                                           \
    return *text ? BF_OK : bf_bad_input("the value is empty.");      \
  }
#define COUNT_FLAG(function, field, most) \
  static bf_status function(bf_request *request, const char *text) { return read_count(text, most, &request->field); }
#define SWITCH_FLAG(function, field)                                 \
  static bf_status function(bf_request *request, const char *text) { \
    (void)text;                                                      \
    request->field = true;                                           \
    return BF_OK;                                                    \
  }

TEXT_FLAG(read_output, output)
TEXT_FLAG(read_timeline, timeline)
TEXT_FLAG(read_profile, profile)
TEXT_FLAG(read_trace, trace)
TEXT_FLAG(read_html, html)
TEXT_FLAG(read_target, compile.target)
TEXT_FLAG(read_position, compile.position)
TEXT_FLAG(read_db, compile.db)
TEXT_FLAG(read_op, op)
TEXT_FLAG(read_emit, compile.emit_folder)
COUNT_FLAG(read_veus, compile.veus, MOST_BLOCKS)
COUNT_FLAG(read_capacity, compile.resource_capacity, MOST_BLOCKS)
COUNT_FLAG(read_sms, run.emulator.sm_count, MOST_SMS)
COUNT_FLAG(read_runs, runs, MOST_RUNS)
COUNT_FLAG(read_candidates, candidates, MOST_BLOCKS)
SWITCH_FLAG(read_again, again)
SWITCH_FLAG(read_predict, predict)
SWITCH_FLAG(read_no_cache, compile.no_cache)
SWITCH_FLAG(read_check, run.emulator.check)
SWITCH_FLAG(read_record, compile.timeline)
SWITCH_FLAG(read_json, json)
SWITCH_FLAG(read_help, help)

static bf_status read_seed(bf_request *request, const char *text) {
  return read_whole(text, 0, UINT64_MAX, &request->run.emulator.seed);
}

const bf_flag bf_flags[] = {
    {"--output", "PATH", BF_FLAGS_OUTPUT, read_output, "where to write; also -o"},
    {"--input", "NAME=FILE", BF_FLAGS_INPUT, read_input, "an input's values, from .npy or .pb; repeatable"},
    {"--dim", "NAME=N", BF_FLAGS_MODEL, read_dim, "the size of a symbolic dimension; repeatable"},
    {"--shape", "INPUT=1x3x224x224", BF_FLAGS_MODEL, read_shape, "an input's whole shape; repeatable"},
    {"--const", "INPUT=FILE", BF_FLAGS_MODEL, read_const, "fix an input's values, from .npy or .pb; repeatable"},
    {"--target", "GPU", BF_FLAGS_COMPILE, read_target,
     "h100, h200, a100, l40s, ... (default: the GPU present, else h100)"},
    {"--precision", precisions, BF_FLAGS_COMPILE, read_precision, "of products and inner storage (default: model)"},
    {"--level", levels, BF_FLAGS_COMPILE, read_level,
     "a launch for each operator (0), each wave (1), or one in all (2)"},
    {"--veus", "N", BF_FLAGS_COMPILE, read_veus, "thread blocks to schedule onto (default: from the target)"},
    {"--resource-capacity", "N", BF_FLAGS_COMPILE, read_capacity,
     "blocks at which a wave fills the GPU (default: 4 x SMs)"},
    {"--state", "OUTPUT=INPUT", BF_FLAGS_COMPILE, read_state, "keep a tensor on the device between runs; repeatable"},
    {"--position", "INPUT", BF_FLAGS_COMPILE, read_position,
     "the row at which a KV cache grows (default: position_ids)"},
    {"--db", "FILE", BF_FLAGS_COMPILE | BF_FLAGS_DB, read_db,
     "the kernel DB (default: ~/.local/share/blockfuse/kernels.db)"},
    {"--op", "OP", BF_FLAGS_OP, read_op, "only operators with this ONNX type, or of kind rows, gemm or attention"},
    {"--emit", "DIR", BF_FLAGS_COMPILE, read_emit, "keep the CUDA source, the PTX, the cubin and the IR there"},
    {"--no-cache", NULL, BF_FLAGS_COMPILE, read_no_cache, "ignore cached NVRTC results"},
    {"--timeline", NULL, BF_FLAGS_RECORD, read_record, "record when each rTask waits and works, for `run --timeline`"},
    {"--device", devices, BF_FLAGS_DEVICE, read_device, "auto emulates if no GPU can run the model (default: auto)"},
    {"--check", NULL, BF_FLAGS_DEVICE, read_check, "emulate, and look for races and stray or unwritten memory"},
    {"--seed", "N", BF_FLAGS_DEVICE, read_seed, "picks the emulator's interleaving, and random inputs (default: 0)"},
    {"--sms", "N", BF_FLAGS_DEVICE, read_sms, "emulate a GPU with this many SMs (default: the target's)"},
    {"--runs", "N", BF_FLAGS_RUNS, read_runs, "how often to run the model"},
    {"--timeline", "FILE.json", BF_FLAGS_RUNS, read_timeline, "write a run's rTasks as a trace, for Perfetto"},
    {"--budget", "SECONDS", BF_FLAGS_TUNE, read_budget, "start no trial after this long (default: 600)"},
    {"--candidates", "N", BF_FLAGS_TUNE, read_candidates, "how many to try for each operator (default: 8)"},
    {"--runs", "N", BF_FLAGS_TUNE, read_runs, "timed runs of each trial (default: 50)"},
    {"--again", NULL, BF_FLAGS_TUNE, read_again, "also time what has been timed before"},
    {"--predict", NULL, BF_FLAGS_TUNE, read_predict, "write the cost model's times, marked as predicted; needs no GPU"},
    {"--profile", "FILE.json", BF_FLAGS_EXPLAIN, read_profile,
     "use the times that `run --timeline` or `bench --timeline` wrote"},
    {"--trace", "FILE.json", BF_FLAGS_EXPLAIN, read_trace, "write the rTasks as a trace, for Perfetto"},
    {"--html", "FILE.html", BF_FLAGS_EXPLAIN, read_html, "write one offline page with the timeline"},
    {"--tolerance", "X", BF_FLAGS_TOLERANCE, read_tolerance, "the largest relative L2 error (default: by precision)"},
    {"--json", NULL, BF_FLAGS_COMMON, read_json, "print one JSON object on stdout, and nothing else"},
    {"--help", NULL, BF_FLAGS_COMMON, read_help, "show this help; also -h"},
};
const size_t bf_flag_count = BF_COUNT(bf_flags);
