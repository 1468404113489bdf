#include <string.h>

#include "runtime/model.h"

static size_t control_bytes(const bf_model *model) {
  return (size_t)bf_max((int64_t)model->bfm.artifact.control_bytes, sizeof(bf_device_error));
}

static bf_status clear_control(const bf_session *session, bf_cu_stream stream) {
  return BF_DRIVER(session->model->device, cuMemsetD8Async, session->slots[BF_SLOT_CONTROL], 0,
                   control_bytes(session->model), stream);
}

static bf_status clear_states(const bf_session *session, bf_cu_stream stream) {
  const bf_model *model = session->model;
  for (size_t port = model->first_port[BF_ROLE_STATE]; port < model->first_port[BF_ROLE_COUNT]; port++) {
    const size_t bytes = model->ports[port].bytes;
    if (session->bindings[port].host) memset(session->bindings[port].host, 0, bytes);
    if (bytes)
      BF_TRY(BF_DRIVER(model->device, cuMemsetD8Async, session->slots[BF_SLOT_FIRST_PORT + port], 0, bytes, stream));
  }
  return BF_OK;
}

static bf_status set_up(bf_session *session) {
  const bf_model *model = session->model;
  bf_device *device = model->device;
  bf_cu_address *slots = session->slots;
  if (!session->maps) return bf_fail(BF_CODE_UNAVAILABLE, "out of memory. Free some, and try again.");
  slots[BF_SLOT_WEIGHTS] = model->weights;
  slots[BF_SLOT_TASKS] = model->tasks;
  if (!device->emulated) BF_TRY(BF_DRIVER(device, cuStreamCreate, &session->own_stream, BF_CU_STREAM_NON_BLOCKING));
  BF_TRY(bf_device_reserve(device, control_bytes(model), "the counters", &slots[BF_SLOT_CONTROL]));
  BF_TRY(bf_device_reserve(device, model->bfm.artifact.arena_bytes, "the scratch memory", &slots[BF_SLOT_ARENA]));
  for (size_t port = 0; port < model->first_port[BF_ROLE_COUNT]; port++) {
    bf_cu_address *own = &session->bindings[port].own;
    BF_TRY(bf_model_blame(model, port, bf_device_reserve(device, model->ports[port].bytes, "its buffer", own)));
    slots[BF_SLOT_FIRST_PORT + port] = *own;
  }
  BF_TRY(clear_control(session, session->own_stream));
  BF_TRY(clear_states(session, session->own_stream));
  return BF_DRIVER(device, cuStreamSynchronize, session->own_stream);
}

bf_status bf_session_create(const bf_model *model, bf_session **out) {
  *out = NULL;
  BF_TRY(bf_device_enter(model->device));
  const size_t port_count = model->first_port[BF_ROLE_COUNT];
  bf_session *session = bf_alloc(1, sizeof *session);
  *session =
      (bf_session){.model = model,
                   .slots = bf_alloc(BF_SLOT_FIRST_PORT + port_count, sizeof *session->slots),
                   .maps = aligned_alloc(_Alignof(bf_cu_tensor_map), (model->map_count + 1) * sizeof *session->maps),
                   .map_addresses = bf_alloc(model->map_count, sizeof *session->map_addresses),
                   .bindings = bf_alloc(port_count, sizeof *session->bindings),
                   .rebound = true,
                   .moved = true};
  bf_status status = bf_device_leave(model->device, set_up(session));
  if (status) bf_session_free(session);
  *out = status ? NULL : session;
  return status;
}

void bf_session_free(bf_session *session) {
  if (!session) return;
  bf_device *device = session->model->device;
  if (bf_device_enter_to_free(device)) {
    if (session->graph) device->driver.cuGraphExecDestroy(session->graph);
    if (session->own_stream) device->driver.cuStreamDestroy(session->own_stream);
    if (session->slots[BF_SLOT_CONTROL]) device->driver.cuMemFree(session->slots[BF_SLOT_CONTROL]);
    if (session->slots[BF_SLOT_ARENA]) device->driver.cuMemFree(session->slots[BF_SLOT_ARENA]);
    for (size_t port = 0; port < session->model->first_port[BF_ROLE_COUNT]; port++)
      if (session->bindings[port].own) device->driver.cuMemFree(session->bindings[port].own);
    bf_device_leave(device, BF_OK);
  }
  free(session->slots);
  free(session->maps);
  free(session->map_addresses);
  free(session->bindings);
  free(session);
}

// Copies the host buffers of all ports that a run reads, or of all that it writes.
static bf_status copy_host_buffers(const bf_session *session, bool in, bf_cu_stream stream) {
  const bf_model *model = session->model;
  for (size_t port = 0; port < model->first_port[BF_ROLE_COUNT]; port++) {
    const bf_binding *binding = &session->bindings[port];
    if (!binding->host || bf_model_role(model, port) == (in ? BF_ROLE_OUTPUT : BF_ROLE_INPUT)) continue;
    const size_t bytes = model->ports[port].bytes;
    BF_TRY(
        bf_model_blame(model, port,
                       in ? BF_DRIVER(model->device, cuMemcpyHtoDAsync, binding->own, binding->host, bytes, stream)
                          : BF_DRIVER(model->device, cuMemcpyDtoHAsync, binding->host, binding->own, bytes, stream)));
  }
  return BF_OK;
}

static bf_status launch_emulated(bf_session *session) {
  const bf_emulator_functions *emulator = &session->model->device->driver.emulator;
  emulator->forget(session->slots[BF_SLOT_ARENA], session->model->bfm.artifact.arena_bytes);
  bf_status status = bf_session_launch(session, NULL);
  session->counters = (bf_counters){0};
  emulator->collect(&session->counters);
  return status;
}

static bf_status run(bf_session *session, bf_cu_stream stream) {
  BF_TRY(copy_host_buffers(session, true, stream));
  bf_status status = session->model->device->emulated ? launch_emulated(session) : bf_session_launch(session, stream);
  if (!status) return copy_host_buffers(session, false, stream);
  bf_status_free(clear_control(session, stream));  // a run that stopped half way leaves its counters out of step
  return status;
}

bf_status bf_session_run(bf_session *session, bf_stream stream) {
  BF_TRY(bf_session_check_bindings(session));
  BF_TRY(bf_device_enter(session->model->device));
  return bf_device_leave(session->model->device, run(session, stream));
}

static bf_status describe(const bf_artifact *artifact, bf_device_error error) {
  bf_text place = {0};
  if (error.task < artifact->task_count) {
    const bf_task_note *note = &artifact->task_notes[error.task];
    bf_text_printf(&place, "node %s, tile %u", artifact->operator_notes[note->op].name, note->tile);
  } else {
    bf_text_printf(&place, "rTask %u", error.task);
  }
  bf_status status = BF_OK;
  if (error.code == BF_DEVICE_INDEX_OUT_OF_RANGE) {
    status =
        bf_fail(BF_CODE_FAILED, "%s: an index is out of range. Check the inputs that hold ids, positions or indices.",
                place.chars);
  } else if (error.code == BF_DEVICE_WAIT_TIMED_OUT) {
    status = bf_fail(BF_CODE_FAILED,
                     "%s: the wait on counter %u timed out. If the GPU is shared or under a debugger, compile with "
                     "--level 1, which has no waits.",
                     place.chars, error.counter);
  } else {
    status = bf_fail(BF_CODE_FAILED, "%s: device error %u, which this runtime does not know. Update Blockfuse.",
                     place.chars, error.code);
  }
  bf_text_free(&place);
  return status;
}

static bf_status finish(const bf_session *session, bf_cu_stream stream) {
  const bf_device *device = session->model->device;
  bf_device_error error = {0};
  BF_TRY(BF_DRIVER(device, cuMemcpyDtoHAsync, &error, session->slots[BF_SLOT_CONTROL], sizeof error, stream));
  BF_TRY(BF_DRIVER(device, cuStreamSynchronize, stream));
  if (error.code == BF_DEVICE_OK) return BF_OK;
  BF_TRY(clear_control(session, stream));
  BF_TRY(BF_DRIVER(device, cuStreamSynchronize, stream));
  return describe(&session->model->bfm.artifact, error);
}

bf_status bf_session_wait(bf_session *session, bf_stream stream) {
  BF_TRY(bf_device_enter(session->model->device));
  return bf_device_leave(session->model->device, finish(session, stream));
}

bf_status bf_session_reset(bf_session *session, bf_stream stream) {
  BF_TRY(bf_device_enter(session->model->device));
  return bf_device_leave(session->model->device, clear_states(session, stream));
}

const bf_counters *bf_session_counters(const bf_session *session) {
  return session->model->device->emulated ? &session->counters : NULL;
}
