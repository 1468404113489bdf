// Puts a graph's live nodes in dependency order. Where the file's order is valid, it is kept.
#include "compiler/onnx/names.h"

typedef enum visit_state { DEAD, LIVE, OPEN, PLACED } visit_state;

typedef struct vertex {
  const bf_onnx_node *node;  // NULL for an input or an initializer
  size_t first_read, end_read;
  visit_state state;
} vertex;

typedef struct sorter {
  bf_arena *arena;
  bf_onnx_graph *graph;
  bool is_subgraph;
  bf_table makers;  // a name's vertex
  vertex *vertices, given;
  BF_VECTOR(const char *) reads, captures;
  BF_VECTOR(vertex *) stack;
} sorter;

static bf_status order_graph(bf_arena *arena, bf_onnx_graph *graph, bool is_subgraph);

static bf_status define(sorter *s, const char *name, const vertex *maker) {
  BF_REQUIRE(!bf_name_get(&s->makers, name), "the name %s is defined twice. The graph is invalid; export it again.",
             bf_name_quoted(s->arena, name));
  bf_name_put(&s->makers, name, maker);
  return BF_OK;
}

static bf_status define_given(sorter *s) {
  const bf_onnx_graph *graph = s->graph;
  for (size_t i = 0; i < graph->initializers.count; i++)
    BF_TRY(define(s, graph->initializers.items[i].name, &s->given));
  // An input may share its name with an initializer, which is then its default.
  bf_table_free(&s->makers);
  for (size_t i = 0; i < graph->inputs.count; i++) BF_TRY(define(s, graph->inputs.items[i].name, &s->given));
  for (size_t i = 0; i < graph->initializers.count; i++)
    bf_name_put(&s->makers, graph->initializers.items[i].name, &s->given);
  return BF_OK;
}

static bf_status add_vertex(sorter *s, const bf_onnx_node *node, vertex *out) {
  *out = (vertex){.node = node, .first_read = s->reads.count};
  for (size_t i = 0; i < node->outputs.count; i++)
    if (*node->outputs.items[i]) BF_TRY(define(s, node->outputs.items[i], out));
  for (size_t i = 0; i < node->inputs.count; i++)
    if (*node->inputs.items[i]) BF_PUSH(s->reads, node->inputs.items[i]);
  for (size_t i = 0; i < node->attributes.count; i++) {
    bf_onnx_graph *subgraph = node->attributes.items[i].graph;
    if (!subgraph) continue;
    BF_TRY(order_graph(s->arena, subgraph, true));
    for (size_t j = 0; j < subgraph->captures.count; j++) BF_PUSH(s->reads, subgraph->captures.items[j]);
  }
  out->end_read = s->reads.count;
  return BF_OK;
}

// Marks the maker of a name that `reader` needs. `reader` is NULL for an output of the graph.
static bf_status need(sorter *s, const char *name, const bf_onnx_node *reader) {
  vertex *maker = bf_name_get(&s->makers, name);
  if (!maker) {
    BF_REQUIRE(s->is_subgraph, "%s %s, which nothing defines. The graph is invalid; export it again.",
               reader ? bf_arena_printf(s->arena, "%s reads", bf_node_label(s->arena, reader)) : "an output is",
               bf_name_quoted(s->arena, name));
    BF_PUSH(s->captures, name);
    bf_name_put(&s->makers, name, &s->given);
  } else if (maker->state == DEAD) {
    maker->state = LIVE;
    BF_PUSH(s->stack, maker);
  }
  return BF_OK;
}

static bf_status mark_live(sorter *s) {
  for (size_t i = 0; i < s->graph->outputs.count; i++) BF_TRY(need(s, s->graph->outputs.items[i].name, NULL));
  while (s->stack.count) {
    const vertex *reader = s->stack.items[--s->stack.count];
    for (size_t i = reader->first_read; i < reader->end_read; i++) BF_TRY(need(s, s->reads.items[i], reader->node));
  }
  return BF_OK;
}

static bf_status place(sorter *s, vertex *root) {
  BF_PUSH(s->stack, root);
  while (s->stack.count) {
    vertex *top = s->stack.items[s->stack.count - 1];
    top->state = OPEN;
    if (top->first_read == top->end_read) {
      top->state = PLACED;
      s->graph->order.items[s->graph->order.count++] = top->node;
      s->stack.count--;
      continue;
    }
    const char *name = s->reads.items[top->first_read++];
    vertex *maker = bf_name_get(&s->makers, name);
    BF_REQUIRE(maker->state != OPEN, "%s is in a cycle through %s. The graph is invalid; export it again.",
               bf_node_label(s->arena, top->node), bf_name_quoted(s->arena, name));
    if (maker->state == LIVE) BF_PUSH(s->stack, maker);
  }
  return BF_OK;
}

static bf_status sort(sorter *s) {
  bf_onnx_graph *graph = s->graph;
  BF_TRY(define_given(s));
  for (size_t i = 0; i < graph->nodes.count; i++) {
    bf_status status = add_vertex(s, &graph->nodes.items[i], &s->vertices[i]);
    if (status) return bf_status_prefix(status, "%s", bf_node_label(s->arena, &graph->nodes.items[i]));
  }
  BF_TRY(mark_live(s));
  graph->order.items = bf_arena_alloc(s->arena, graph->nodes.count, sizeof(bf_onnx_node *));
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (s->vertices[i].state == LIVE) BF_TRY(place(s, &s->vertices[i]));
  graph->captures.items = bf_arena_copy(s->arena, s->captures.items, s->captures.count * sizeof(char *));
  graph->captures.count = s->captures.count;
  return BF_OK;
}

static bf_status order_graph(bf_arena *arena, bf_onnx_graph *graph, bool is_subgraph) {
  sorter s = {.arena = arena, .graph = graph, .is_subgraph = is_subgraph, .given = {.state = PLACED}};
  s.vertices = bf_alloc(graph->nodes.count, sizeof *s.vertices);
  bf_status status = sort(&s);
  free(s.vertices);
  bf_table_free(&s.makers);
  BF_RELEASE(s.reads);
  BF_RELEASE(s.captures);
  BF_RELEASE(s.stack);
  return status;
}

bf_status bf_onnx_graph_order(bf_arena *arena, bf_onnx_graph *graph) { return order_graph(arena, graph, false); }
