#include "runtime/model.h"

#include <string.h>
#include <sys/mman.h>

#include "base/table.h"

static void list_ports(bf_model *model) {
  const bf_artifact *a = &model->bfm.artifact;
  const bf_artifact_port *const lists[BF_ROLE_COUNT] = {a->inputs, a->outputs, a->states};
  const size_t counts[BF_ROLE_COUNT] = {a->input_count, a->output_count, a->state_count};
  model->ports = bf_arena_alloc(&model->bfm.tables, counts[0] + counts[1] + counts[2], sizeof *model->ports);
  for (int role = 0; role < BF_ROLE_COUNT; role++) {
    model->first_port[role + 1] = model->first_port[role] + counts[role];
    for (size_t i = 0; i < counts[role]; i++) {
      const bf_artifact_port *port = &lists[role][i];
      const size_t bytes = (size_t)bf_shape_count(&port->shape) * bf_dtype_size(port->dtype);
      model->ports[model->first_port[role] + i] =
          (bf_port_info){port->name, port->dtype, port->shape.rank, port->shape.dims, bytes};
    }
  }
}

static int sm_count(const bf_model *model) {
  return model->device->sm_count ? model->device->sm_count : (int)bf_max(model->bfm.artifact.sm_count, 1);
}

// Takes over `cause`.
static bf_status wrong_gpu(const bf_model *model, bf_status cause) {
  if (model->device->emulated) return cause;
  bf_text target = {0};
  bf_text_quote(&target, model->bfm.artifact.target);
  bf_status status =
      bf_fail(BF_CODE_UNAVAILABLE,
              "compiled for %s (sm_%u), and cannot run on this %s (sm_%d): %s\n"
              "Compile it again on this machine. If the GPU is of that kind, update NVIDIA's driver.",
              target.chars, model->bfm.artifact.sm, model->device->name, model->device->sm, bf_status_message(cause));
  bf_text_free(&target);
  bf_status_free(cause);
  return status;
}

static bf_status load_module(bf_model *model) {
  const bf_device *device = model->device;
  const bf_artifact *artifact = &model->bfm.artifact;
  bf_cu_module module = NULL;
  bf_cu_result result = BF_CU_ERROR_NO_BINARY_FOR_GPU;
  if (device->emulated) {
    result = device->driver.emulator.load(&module, artifact, sm_count(model));
    if (result != BF_CU_SUCCESS) return bf_bad_input("the emulator cannot run it: %s", device->driver.emulator.fault());
  } else {
    if (artifact->cubin.size) result = device->driver.cuModuleLoadData(&module, artifact->cubin.data);
    // The driver can compile the PTX for a later GPU, unless it is for one kind alone, as sm_90a is.
    if (result == BF_CU_ERROR_NO_BINARY_FOR_GPU && device->sm >= (int)artifact->sm)
      result = device->driver.cuModuleLoadData(&module, artifact->ptx.data);
    if (result != BF_CU_SUCCESS) return wrong_gpu(model, bf_device_check(device, result, "cuModuleLoadData"));
  }
  model->module = module;
  return BF_OK;
}

static bf_status fit_grid(const bf_model *model, const bf_launch *launch, bf_loaded_launch *loaded) {
  const bf_device *device = model->device;
  loaded->blocks = launch->blocks;
  if (!launch->cooperative) return BF_OK;
  if (!device->emulated && !device->cooperative)
    return bf_fail(BF_CODE_UNAVAILABLE, "it has no cooperative launches, which --level 1 does without.");
  int per_sm = 0;
  BF_TRY(BF_DRIVER(device, cuOccupancyMaxActiveBlocksPerMultiprocessor, &per_sm, loaded->function, (int)launch->threads,
                   launch->shared_bytes));
  if (per_sm < 1)
    return bf_fail(BF_CODE_FAILED, "a block of %u threads and %u bytes of shared memory does not fit in an SM.",
                   launch->threads, launch->shared_bytes);
  loaded->blocks = (unsigned)bf_min(launch->blocks, (int64_t)per_sm * sm_count(model));
  if (launch->blocks <= (int64_t)loaded->blocks * BF_MAX_GRID_SHRINK) return BF_OK;
  return bf_fail(BF_CODE_UNAVAILABLE,
                 "the device holds %u blocks at once, too few for %u vEUs. Compile with --veus %u.", loaded->blocks,
                 launch->blocks, loaded->blocks);
}

// `hungriest` has, for each entry point, the launch so far with the most shared memory.
static bf_status load_launch(bf_model *model, size_t index, bf_table *hungriest) {
  const bf_device *device = model->device;
  const bf_launch *launch = &model->bfm.artifact.launches[index];
  bf_loaded_launch *loaded = &model->launches[index];
  loaded->first_map = model->map_count;
  model->map_count += launch->map_count;
  BF_TRY(BF_DRIVER(device, cuModuleGetFunction, &loaded->function, model->module, launch->entry));
  const bf_launch *most = bf_table_get(hungriest, launch->entry, strlen(launch->entry));
  if (launch->shared_bytes > (most ? most->shared_bytes : 0)) {
    bf_table_put(hungriest, launch->entry, strlen(launch->entry), launch);
    BF_TRY(bf_status_prefix(BF_DRIVER(device, cuFuncSetAttribute, loaded->function,
                                      BF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)launch->shared_bytes),
                            "a block needs %u bytes of shared memory", launch->shared_bytes));
  }
  return fit_grid(model, launch, loaded);
}

static bf_status load_code(bf_model *model) {
  const size_t count = model->bfm.artifact.launch_count;
  if (!count) return BF_OK;
  BF_TRY(load_module(model));
  model->launches = bf_arena_alloc(&model->bfm.tables, count, sizeof *model->launches);
  bf_table hungriest = {0};
  bf_status status = BF_OK;
  for (size_t i = 0; i < count && !status; i++) status = load_launch(model, i, &hungriest);
  bf_table_free(&hungriest);
  return status ? wrong_gpu(model, status) : BF_OK;
}

static bf_status load_data(bf_device *device, bf_bytes data, const char *what, bf_cu_address *address) {
  BF_TRY(bf_device_reserve(device, data.size, what, address));
  return bf_device_upload(device, *address, data);
}

static bf_status load_onto_device(bf_model *model) {
  BF_TRY(bf_device_enter(model->device));
  bf_status status = load_code(model);
  if (!status) status = load_data(model->device, model->bfm.artifact.tasks, "the schedule", &model->tasks);
  if (!status) status = load_data(model->device, model->bfm.artifact.weights, "the weights", &model->weights);
  madvise((void *)model->bfm.mapped.data, model->bfm.mapped.size, MADV_DONTNEED);  // the device has its own copy
  return bf_device_leave(model->device, status);
}

bf_status bf_model_load(bf_device *device, const char *path, bf_model **out) {
  bf_model *model = bf_alloc(1, sizeof *model);
  model->device = device;
  bf_status status = bf_bfm_open(path, &model->bfm);
  if (!status) {
    list_ports(model);
    status = bf_status_prefix(load_onto_device(model), "%s", path);
  }
  if (status) bf_model_free(model);
  *out = status ? NULL : model;
  return status;
}

void bf_model_free(bf_model *model) {
  if (!model) return;
  if (bf_device_enter_to_free(model->device)) {
    const bf_driver *driver = &model->device->driver;
    if (model->weights) driver->cuMemFree(model->weights);
    if (model->tasks) driver->cuMemFree(model->tasks);
    if (model->module) driver->cuModuleUnload(model->module);
    bf_device_leave(model->device, BF_OK);
  }
  bf_bfm_close(&model->bfm);
  free(model);
}

size_t bf_model_port_count(const bf_model *model, bf_role role) {
  return (unsigned)role < BF_ROLE_COUNT ? model->first_port[role + 1] - model->first_port[role] : 0;
}

const bf_port_info *bf_model_port(const bf_model *model, bf_role role, size_t index) {
  return index < bf_model_port_count(model, role) ? &model->ports[model->first_port[role] + index] : NULL;
}

const char *bf_role_name(bf_role role) {
  return role == BF_ROLE_INPUT ? "input" : role == BF_ROLE_OUTPUT ? "output" : "state";
}

bf_status bf_model_find(const bf_model *model, bf_role role, const char *name, size_t *index) {
  const size_t count = bf_model_port_count(model, role);
  for (*index = 0; *index < count; ++*index)
    if (strcmp(bf_model_port(model, role, *index)->name, name) == 0) return BF_OK;
  bf_text message = {0};
  bf_text_printf(&message, "the model has no %s ", bf_role_name(role));
  bf_text_quote(&message, name);
  bf_text_printf(&message, ". It has %s", count ? "" : "none");
  for (size_t i = 0; i < count; i++) {
    bf_text_printf(&message, "%s", i ? ", " : "");
    bf_text_quote(&message, bf_model_port(model, role, i)->name);
  }
  bf_status status = bf_bad_input("%s.", message.chars);
  bf_text_free(&message);
  return status;
}

size_t bf_model_launch_count(const bf_model *model) { return model->bfm.artifact.launch_count; }

bf_role bf_model_role(const bf_model *model, size_t port) {
  if (port >= model->first_port[BF_ROLE_STATE]) return BF_ROLE_STATE;
  return port >= model->first_port[BF_ROLE_OUTPUT] ? BF_ROLE_OUTPUT : BF_ROLE_INPUT;
}

bf_status bf_model_blame(const bf_model *model, size_t port, bf_status status) {
  if (!status) return BF_OK;
  bf_text name = {0};
  bf_text_quote(&name, model->ports[port].name);
  status = bf_status_prefix(status, "%s %s", bf_role_name(bf_model_role(model, port)), name.chars);
  bf_text_free(&name);
  return status;
}
