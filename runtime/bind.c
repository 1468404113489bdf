// The buffers that a caller lends to a session.
#include "runtime/model.h"

enum { DEVICE_ALIGNMENT = 16 };

static bf_status check_buffer(const bf_port_info *port, bf_memory memory, const void *data, size_t bytes) {
  if (memory != BF_MEMORY_HOST && memory != BF_MEMORY_DEVICE)
    return bf_bad_input("the memory is neither BF_MEMORY_HOST nor BF_MEMORY_DEVICE.");
  if (data && bytes != port->bytes)
    return bf_bad_input("the buffer has %zu bytes, and the model was compiled for %zu. bf_model_port gives the shape.",
                        bytes, port->bytes);
  if (memory == BF_MEMORY_DEVICE && port->bytes && (uintptr_t)data % DEVICE_ALIGNMENT)
    return bf_bad_input("the device buffer at %p is not aligned to %d bytes. Copy it to a new allocation.", data,
                        DEVICE_ALIGNMENT);
  return BF_OK;
}

static bf_status bind_port(bf_session *session, bf_role role, size_t index, bf_memory memory, void *data,
                           size_t bytes) {
  const bf_model *model = session->model;
  const bf_port_info *info = bf_model_port(model, role, index);
  if (!info)
    return bf_bad_input("there is no %s %zu: the model has %zu, counted from 0.", bf_role_name(role), index,
                        bf_model_port_count(model, role));
  const size_t port = model->first_port[role] + index;
  BF_TRY(bf_model_blame(model, port, check_buffer(info, memory, data, bytes)));
  if (!info->bytes) return BF_OK;
  bf_binding *binding = &session->bindings[port];
  const bf_cu_address address = data && memory == BF_MEMORY_DEVICE ? (uintptr_t)data : binding->own;
  binding->host = memory == BF_MEMORY_HOST ? data : NULL;
  session->moved |= address != session->slots[BF_SLOT_FIRST_PORT + port];
  session->slots[BF_SLOT_FIRST_PORT + port] = address;
  session->rebound = true;
  return BF_OK;
}

bf_status bf_session_bind_input(bf_session *session, size_t index, bf_memory memory, const void *data, size_t bytes) {
  return bind_port(session, BF_ROLE_INPUT, index, memory, (void *)data, bytes);
}

bf_status bf_session_bind_output(bf_session *session, size_t index, bf_memory memory, void *data, size_t bytes) {
  return bind_port(session, BF_ROLE_OUTPUT, index, memory, data, bytes);
}

bf_status bf_session_bind_state(bf_session *session, size_t index, bf_memory memory, void *data, size_t bytes) {
  return bind_port(session, BF_ROLE_STATE, index, memory, data, bytes);
}

static bool is_lent(const bf_session *session, size_t port) {
  return session->slots[BF_SLOT_FIRST_PORT + port] != session->bindings[port].own;
}

// Blocks run in any order, so a result written over an input would be wrong only now and then.
static bf_status check_apart(const bf_session *session, size_t written) {
  const bf_model *model = session->model;
  const bf_cu_address *at = session->slots + BF_SLOT_FIRST_PORT;
  for (size_t other = 0; other < written; other++) {
    if (at[other] >= at[written] + model->ports[written].bytes || at[written] >= at[other] + model->ports[other].bytes)
      continue;
    bf_text name = {0};
    bf_text_quote(&name, model->ports[other].name);
    bf_status status = bf_bad_input("its device buffer overlaps that of %s %s. Give it a buffer of its own.",
                                    bf_role_name(bf_model_role(model, other)), name.chars);
    bf_text_free(&name);
    return status;
  }
  return BF_OK;
}

bf_status bf_session_check_bindings(bf_session *session) {
  const bf_model *model = session->model;
  if (!session->rebound) return BF_OK;
  for (size_t port = 0; port < model->first_port[BF_ROLE_COUNT]; port++) {
    const bool input = port < model->first_port[BF_ROLE_OUTPUT], lent = is_lent(session, port);
    if (input && model->ports[port].bytes && !lent && !session->bindings[port].host)
      return bf_model_blame(model, port, bf_bad_input("it has no buffer. Call bf_session_bind_input before the run."));
    if (!input && lent) BF_TRY(bf_model_blame(model, port, check_apart(session, port)));
  }
  session->rebound = false;
  return BF_OK;
}
