// Indices and barriers are remapped by kernels/user_macros.cuh, which reaches into helpers and macros. What is left for
// the syntax tree is to find the kernel and its shared variables, and to refuse what cannot be fused. No edit adds or
// removes a line, so NVRTC's messages keep the user's line numbers.
#include "kerneldb/user/rewrite.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/onnx/names.h"
#include "kerneldb/sources.h"
#include "kerneldb/user/clang.h"

// Of a shared variable. kernels/user.cuh starts the pool at a multiple of the second.
enum { LEAST_ALIGNMENT = 16, MOST_ALIGNMENT = 128 };
enum { MAX_SHOWN_BYTES = 160 };  // of a line, in a message

// libclang is given all of its files in memory, under these names.
#define FOLDER "/blockfuse-builtin/"
#define CODE_FILE FOLDER "code.cu"

// Puts `text` in the place of `length` bytes of the code.
typedef struct edit {
  size_t offset, length, number;
  const char *text;
} edit;

typedef struct shared_variable {
  bf_cx_cursor declaration;
  size_t moved_at;  // uses from here on reach the pool
} shared_variable;

// What lies around the cursor at hand.
typedef struct surroundings {
  const char *scope;       // such as "outer::inner::"
  bf_cx_cursor statement;  // the parent's parent
  size_t copying_lambda;   // where the innermost lambda starts that does not capture by reference, or 0
  bool in_kernel;
} surroundings;

typedef struct reader {
  const char *code, *file;
  size_t length;
  bf_arena *arena;
  bf_user_kernel *kernel;
  surroundings around;
  BF_VECTOR(edit) edits;
  BF_VECTOR(shared_variable) shared;
  bf_text undefines;
  bool has_barrier, returns;
  bf_status status;
} reader;

// In the code, where a macro is used if the location is inside one. SIZE_MAX if it is in a header.
static size_t offset_of(const reader *r, bf_cx_location location) {
  void *file = NULL;
  unsigned offset = 0;
  bf_clang.getExpansionLocation(location, &file, NULL, NULL, &offset);
  if (!file || offset > r->length) return SIZE_MAX;
  const bf_cx_string name = bf_clang.getFileName(file);
  const bool in_code = strcmp(bf_clang.getCString(name), CODE_FILE) == 0;
  bf_clang.disposeString(name);
  return in_code ? offset : SIZE_MAX;
}

static size_t place_of(const reader *r, bf_cx_cursor cursor) {
  return offset_of(r, bf_clang.getCursorLocation(cursor));
}
static size_t start_of(const reader *r, bf_cx_cursor cursor) {
  return offset_of(r, bf_clang.getRangeStart(bf_clang.getCursorExtent(cursor)));
}
static size_t end_of(const reader *r, bf_cx_cursor cursor) {
  return offset_of(r, bf_clang.getRangeEnd(bf_clang.getCursorExtent(cursor)));
}
static const char *name_of(const reader *r, bf_cx_cursor cursor) {
  return bf_clang_keep(r->arena, bf_clang.getCursorSpelling(cursor));
}

static bf_status refuse(const reader *r, size_t offset, const char *format, ...) BF_PRINTF(3, 4);
static bf_status refuse(const reader *r, size_t offset, const char *format, ...) {
  size_t line = 1, start = 0;
  if (offset > r->length) offset = 0;
  for (size_t at = 0; at < offset; at++) {
    if (r->code[at] != '\n') continue;
    line++;
    start = at + 1;
  }
  bf_text text = {0};
  bf_text_printf(&text, "%s:%zu:%zu: ", r->file, line, offset - start + 1);
  va_list args;
  va_start(args, format);
  bf_text_vprintf(&text, format, args);
  va_end(args);
  if (offset - start > MAX_SHOWN_BYTES) start = offset - MAX_SHOWN_BYTES / 2;
  bf_text_printf(&text, "\n  ");
  for (size_t at = start; at < start + MAX_SHOWN_BYTES && r->code[at] && r->code[at] != '\n'; at++)
    bf_text_append(&text, r->code[at] >= ' ' && r->code[at] <= '~' ? &r->code[at] : " ", 1);
  bf_status status = bf_bad_input("%s", text.chars);
  bf_text_free(&text);
  return status;
}

static void add_edit(reader *r, size_t offset, size_t length, const char *text) {
  BF_PUSH(r->edits, (edit){offset, length, r->edits.count, text});
}

static bf_status check_arguments(const reader *r, bf_cx_cursor function) {
  const bf_user_kernel *k = r->kernel;
  const int count = bf_clang.Cursor_getNumArguments(function);
  if (count != k->input_count + k->output_count) {
    return refuse(r, place_of(r, function),
                  "the kernel has %d arguments, and %s needs %d: a float* for each tensor. Make sizes constants.",
                  count, k->op_type, k->input_count + k->output_count);
  }
  const bf_cx_type signature = bf_clang.getCanonicalType(bf_clang.getCursorType(function));
  for (int j = 0; j < count; j++) {
    const bf_cx_type type = bf_clang.getArgType(signature, (unsigned)j);
    if (type.kind != BF_CX_TYPE_POINTER || bf_clang.getPointeeType(type).kind != BF_CX_TYPE_FLOAT)
      return refuse(r, place_of(r, bf_clang.Cursor_getArgument(function, (unsigned)j)), "argument %d must be a float*.",
                    j + 1);
  }
  return BF_OK;
}

static bf_status read_kernel(reader *r, bf_cx_cursor function) {
  if (function.kind != BF_CX_FUNCTION)
    return refuse(r, place_of(r, function),
                  "the __global__ function is a template. Call it from a plain one, as a __device__ function.");
  if (!bf_clang.isCursorDefinition(function)) return BF_OK;
  if (r->kernel->function)
    return refuse(r, place_of(r, function), "this is a second __global__ function. Give each an entry of its own.");
  r->kernel->function = bf_arena_printf(r->arena, "%s%s", r->around.scope, name_of(r, function));
  return check_arguments(r, function);
}

// The declaration stays, unused, and gives its type to a reference of the same name in a new scope.
static bf_status move_shared(reader *r, bf_cx_cursor variable, bf_cx_cursor parent) {
  const char *name = name_of(r, variable);
  const size_t at = place_of(r, variable);
  const bf_cx_type type = bf_clang.getCursorType(variable);
  const int64_t bytes = bf_clang.Type_getSizeOf(type);
  if (bytes < 0)
    return refuse(
        r, at,
        "the size of __shared__ %s is not fixed here. Give it one that needs no launch and no template argument.",
        name);
  if (parent.kind != BF_CX_DECLARATIONS || r->around.statement.kind != BF_CX_BLOCK)
    return refuse(r, at, "__shared__ %s is not declared in a function's body. Move it there, and pass it to helpers.",
                  name);
  const size_t after = end_of(r, parent), end = end_of(r, r->around.statement);
  if (end > r->length || after <= at || after >= end || r->code[end - 1] != '}')
    return refuse(r, at, "a macro makes the block that declares __shared__ %s. Write the block out.", name);
  const bool is_aligned =
      bf_clang_has_child(variable, BF_CX_ALIGNED_ATTRIBUTE) || bf_clang.Type_getAlignOf(type) > LEAST_ALIGNMENT;
  const int64_t offset = bf_round_up(r->kernel->shared_bytes, is_aligned ? MOST_ALIGNMENT : LEAST_ALIGNMENT);
  if (bytes > BF_MAX_USER_SHARED - offset)
    return refuse(r, at, "with %s the kernel has over %d bytes of __shared__ variables. Use smaller tiles.", name,
                  BF_MAX_USER_SHARED);
  r->kernel->shared_bytes = offset + bytes;
  add_edit(r, after, 0,
           bf_arena_printf(r->arena,
                           " auto &bf_pooled = bf_user_shared<decltype(%s)>(%" PRId64 "); { auto &%s = bf_pooled; {",
                           name, offset, name));
  add_edit(r, end - 1, 0, "}}");
  BF_PUSH(r->shared, (shared_variable){variable, after});
  return BF_OK;
}

static bf_status read_declaration(reader *r, bf_cx_cursor cursor, bf_cx_cursor parent) {
  const char *name = name_of(r, cursor);
  if (bf_word_place("threadIdx blockIdx blockDim gridDim", name) >= 0)
    return refuse(r, place_of(r, cursor), "this hides CUDA's %s, which must be remapped. Rename it.", name);
  if (cursor.kind != BF_CX_VARIABLE) return BF_OK;
  if (bf_clang_has_child(cursor, BF_CX_SHARED_ATTRIBUTE)) return move_shared(r, cursor, parent);
  if (bf_clang.Cursor_hasVarDeclGlobalStorage(cursor) != 1 || bf_clang_has_child(cursor, BF_CX_CONSTANT_ATTRIBUTE) ||
      bf_clang.isConstQualifiedType(bf_clang.getCanonicalType(bf_clang.getCursorType(cursor))))
    return BF_OK;
  return refuse(r, place_of(r, cursor), "%s would keep its value between runs and operators. Make it const or local.",
                name);
}

static bf_status read_reference(reader *r, bf_cx_cursor cursor) {
  const char *name = name_of(r, cursor);
  const size_t at = place_of(r, cursor);
  r->has_barrier |= strcmp(name, "__syncthreads") == 0;
  if (bf_word_place("__syncthreads_and __syncthreads_count __syncthreads_or", name) >= 0)
    return refuse(r, at, "%s cannot be fused. Use __syncthreads() and a __shared__ variable.", name);
  if (strcmp(name, "printf") == 0) return refuse(r, at, "printf cannot be fused. Remove it.");
  const bf_cx_cursor declaration = bf_clang.getCursorReferenced(cursor);
  for (size_t j = 0; j < r->shared.count; j++) {
    const shared_variable *variable = &r->shared.items[j];
    if (!bf_clang.equalCursors(variable->declaration, declaration)) continue;
    if (at < variable->moved_at)
      return refuse(r, at, "one macro or statement both declares and uses __shared__ %s. Declare it by itself.", name);
    if (r->around.copying_lambda >= variable->moved_at)
      return refuse(r, at, "a lambda uses __shared__ %s. Make it capture by reference, with [&].", name);
  }
  return BF_OK;
}

// C linkage ignores namespaces, so two kernels of one name would clash.
static void drop_c_linkage(reader *r, bf_cx_cursor cursor) {
  size_t at = start_of(r, cursor);
  if (at > r->length || strncmp(r->code + at, "extern", strlen("extern")) != 0) return;
  at += strlen("extern");
  at += strspn(r->code + at, " \t\r\n");
  if (strncmp(r->code + at, "\"C\"", 3) == 0) add_edit(r, at + 2, 0, "++");
}

static bf_status read_cursor(reader *r, bf_cx_cursor cursor, bf_cx_cursor parent) {
  switch (cursor.kind) {
    case BF_CX_VARIABLE:
    case BF_CX_PARAMETER:
    case BF_CX_FIELD: return read_declaration(r, cursor, parent);
    case BF_CX_REFERENCE: return read_reference(r, cursor);
    case BF_CX_GLOBAL_ATTRIBUTE: return read_kernel(r, parent);
    case BF_CX_ASSEMBLY:
      return refuse(r, place_of(r, cursor),
                    "inline assembly cannot be fused: it may hide a barrier or an index. Use CUDA's functions.");
    case BF_CX_RETURN: r->returns |= r->around.in_kernel; break;
    case BF_CX_UNEXPOSED_DECLARATION:
    case BF_CX_LINKAGE: drop_c_linkage(r, cursor); break;
    case BF_CX_MACRO: bf_text_printf(&r->undefines, "#undef %s\n", name_of(r, cursor)); break;
    case BF_CX_INCLUDE: add_edit(r, start_of(r, cursor), end_of(r, cursor) - start_of(r, cursor), ""); break;
    default: break;
  }
  return BF_OK;
}

static int visit(bf_cx_cursor cursor, bf_cx_cursor parent, void *context) {
  reader *r = context;
  const size_t at = place_of(r, cursor);
  if (at == SIZE_MAX && !r->around.statement.kind) return BF_CX_NEXT_SIBLING;  // in the prelude
  r->status = read_cursor(r, cursor, parent);
  const surroundings outer = r->around;
  r->around.statement = parent;
  if (cursor.kind == BF_CX_FUNCTION) r->around.in_kernel = bf_clang_has_child(cursor, BF_CX_GLOBAL_ATTRIBUTE);
  if (cursor.kind == BF_CX_LAMBDA && at <= r->length && strncmp(r->code + at, "[&]", 3) != 0)
    r->around.copying_lambda = at;
  const char *space = cursor.kind == BF_CX_NAMESPACE ? name_of(r, cursor) : "";
  if (*space) r->around.scope = bf_arena_printf(r->arena, "%s%s::", outer.scope, space);
  if (!r->status) bf_clang.visitChildren(cursor, visit, r);
  r->around = outer;
  return r->status ? BF_CX_STOP : BF_CX_NEXT_SIBLING;
}

static int by_offset(const void *left, const void *right) {
  const edit *a = left, *b = right;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return a->number < b->number ? -1 : 1;
}

static const char *edited_code(reader *r) {
  if (r->edits.count) qsort(r->edits.items, r->edits.count, sizeof(edit), by_offset);
  bf_text text = {0};
  size_t done = 0;
  for (size_t j = 0; j < r->edits.count; j++) {
    const edit *e = &r->edits.items[j];
    if (e->offset < done || e->offset > r->length || e->length > r->length - e->offset) continue;
    bf_text_append(&text, r->code + done, e->offset - done);
    bf_text_printf(&text, "%s", e->text);
    done = e->offset + e->length;
  }
  bf_text_printf(&text, "%s\n\n%s", r->code + done, bf_text_string(&r->undefines));
  return bf_text_keep(r->arena, &text);
}

// After an error the tree may lack parts of the code.
static bf_status first_error(const reader *r, void *unit) {
  bf_status status = BF_OK;
  for (unsigned j = 0; j < bf_clang.getNumDiagnostics(unit) && !status; j++) {
    void *diagnostic = bf_clang.getDiagnostic(unit, j);
    if (bf_clang.getDiagnosticSeverity(diagnostic) >= BF_CX_SEVERITY_ERROR) {
      status = refuse(r, offset_of(r, bf_clang.getDiagnosticLocation(diagnostic)), "%s",
                      bf_clang_keep(r->arena, bf_clang.getDiagnosticSpelling(diagnostic)));
    }
    bf_clang.disposeDiagnostic(diagnostic);
  }
  return status;
}

// The headers that a kernel may include are empty: the prelude has what they declare.
static bf_status parse(reader *r, void *index, void **unit) {
  static const char *const headers[] = {"cfloat",   "climits",        "cmath",
                                        "cstddef",  "cstdint",        "cstdio",
                                        "cuda.h",   "cuda_runtime.h", "device_launch_parameters.h",
                                        "float.h",  "limits.h",       "math.h",
                                        "stddef.h", "stdint.h",       "stdio.h"};
  static const char *const flags[] = {
      "-xcuda",    "--cuda-device-only", "--cuda-gpu-arch=sm_80",      "-nocudainc", "-nocudalib",
      "-nostdinc", "-std=c++17",         "--cuda-path=" FOLDER "none", "-I" FOLDER,  "-include" FOLDER "prelude"};
  const char *prelude = bf_arena_printf(r->arena, "%s%s", bf_kernel_source_text("user_prelude.cuh"),
                                        bf_kernel_source_text("user_headers.cuh"));
  bf_cx_file files[2 + BF_COUNT(headers)] = {{CODE_FILE, r->code, r->length},
                                             {FOLDER "prelude", prelude, strlen(prelude)}};
  for (size_t j = 0; j < BF_COUNT(headers); j++)
    files[2 + j] = (bf_cx_file){bf_arena_printf(r->arena, FOLDER "%s", headers[j]), "", 0};
  const int error = bf_clang.parseTranslationUnit2(index, files[0].name, flags, BF_COUNT(flags), files, BF_COUNT(files),
                                                   BF_CX_KEEP_MACROS, unit);
  if (error)
    return bf_fail(BF_CODE_FAILED, "%s: libclang failed with error %d. Try another version of it.", r->file, error);
  return first_error(r, *unit);
}

static bf_status read_unit(reader *r, void *unit) {
  bf_user_kernel *k = r->kernel;
  bf_clang.visitChildren(bf_clang.getTranslationUnitCursor(unit), visit, r);
  BF_TRY(r->status);
  if (!k->function) return refuse(r, 0, "the code defines no __global__ function.");
  k->leaves_early = r->has_barrier && (r->returns || k->block[0] * k->block[1] * k->block[2] % 32);
  k->source = edited_code(r);
  return BF_OK;
}

bf_status bf_user_rewrite(const char *code, const char *file, bf_arena *arena, bf_user_kernel *kernel) {
  BF_TRY(bf_clang_load());
  if (strncmp(code, "\xef\xbb\xbf", 3) == 0) code += 3;
  kernel->function = NULL;
  kernel->shared_bytes = 0;
  reader r = {code, file, strlen(code), .arena = arena, .kernel = kernel, .around.scope = ""};
  void *index = bf_clang.createIndex(0, 0), *unit = NULL;
  bf_status status = parse(&r, index, &unit);
  if (!status) status = read_unit(&r, unit);
  bf_clang.disposeTranslationUnit(unit);
  bf_clang.disposeIndex(index);
  BF_RELEASE(r.edits);
  BF_RELEASE(r.shared);
  bf_text_free(&r.undefines);
  return status;
}
