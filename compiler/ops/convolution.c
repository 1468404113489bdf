// Convolutions, their transpose, and folding columns back into an image.
#include "compiler/lower/window.h"

// The transpose keeps batch, group, channel, and a phase and a step for each spatial axis.
enum { MAX_TRANSPOSED_AXES = (BF_MAX_RANK - 3) / 2 };

static bf_status check_operands(bf_op *op) {
  BF_TRY(bf_check_type(op, 0, BF_FLOATS));
  for (int i = 1; i < op->input_count; i++) BF_TRY(bf_check_same_type(op, i, 0));
  return BF_OK;
}

static bf_status lower_conv(bf_op *op) {
  BF_TRY(check_operands(op));
  return bf_convolve(op, op->inputs[0], op->inputs[1], op->inputs[2], op->inputs[0]->dtype, &op->outputs[0]);
}

// Finds the output's spatial shape, and the padding that is cut off before it.
static bf_status transposed_extent(bf_op *op, const bf_shape *input, bf_window *window, bf_shape *out) {
  int64_t extra[BF_MAX_RANK];
  BF_TRY(bf_window_list(op, "output_padding", input->rank, 0, BF_MAX_ELEMENTS, extra));
  const bf_ints wanted = bf_attribute_ints(op, "output_shape");
  const size_t rank = (size_t)input->rank;
  BF_REQUIRE(wanted.count == 0 || wanted.count == rank || wanted.count == rank + 2,
             "attribute output_shape has %zu values, and the input has %zu spatial axes", wanted.count, rank);
  const bool same = window->auto_pad == BF_PAD_SAME_UPPER || window->auto_pad == BF_PAD_SAME_LOWER;
  out->rank = input->rank;
  for (int i = 0; i < input->rank; i++) {
    const int64_t full = window->stride[i] * (input->dims[i] - 1) + extra[i] + bf_window_span(window, i);
    if (wanted.count)
      out->dims[i] = wanted.items[wanted.count - rank + (size_t)i];
    else
      out->dims[i] = same ? input->dims[i] * window->stride[i] : full - window->before[i] - window->after[i];
    BF_REQUIRE(out->dims[i] > 0, "the output would have %" PRId64 " cells along spatial axis %d", out->dims[i], i);
    if (!wanted.count && !same) continue;
    const int64_t total = bf_max(full - out->dims[i], 0);
    window->before[i] = window->auto_pad == BF_PAD_SAME_UPPER ? total / 2 : total - total / 2;
  }
  return BF_OK;
}

// The weights with zeros between their cells, so that the dilation becomes 1.
static bf_status spread_weights(bf_op *op, const bf_window *window, bf_node **w) {
  bf_shape shape = (*w)->shape;
  for (int i = 0; i < window->kernel.rank; i++) shape.dims[i + 2] = bf_window_span(window, i);
  BF_TRY(bf_check_shape(op, &shape));
  if (bf_shape_equal(&shape, &(*w)->shape)) return BF_OK;
  bf_index at = bf_output_axes(op->pool, &shape);
  bf_expr on_cell = bf_bool(op->pool, true);
  for (int i = 0; i < window->kernel.rank; i++) {
    on_cell = bf_and(op, on_cell, bf_below(op, bf_imod(op->pool, at.at[i + 2], window->dilation[i]), 1));
    at.at[i + 2] = bf_idiv(op->pool, at.at[i + 2], window->dilation[i]);
  }
  *w = bf_map(op->graph, (*w)->dtype, &shape, bf_load_if(op->graph, on_cell, *w, &at));
  return BF_OK;
}

// The view of [batch, group, channel, phases..., steps...] as an image of `shape`.
static bf_node *interleave_phases(bf_op *op, bf_node *phases, const bf_window *window, const bf_shape *shape) {
  const int rank = window->kernel.rank;
  const int64_t writes = bf_max(phases->shape.dims[2], 1);
  const bf_index at = bf_output_axes(op->pool, shape);
  bf_index from = *BF_AT(at.at[0], bf_idiv(op->pool, at.at[1], writes), bf_imod(op->pool, at.at[1], writes));
  from.rank = phases->shape.rank;
  for (int i = 0; i < rank; i++) {
    const bf_expr position = bf_affine(op->pool, at.at[i + 2], 1, window->before[i] % window->stride[i]);
    from.at[3 + i] = bf_imod(op->pool, position, window->stride[i]);
    from.at[3 + rank + i] = bf_idiv(op->pool, position, window->stride[i]);
  }
  return bf_map(op->graph, phases->dtype, shape, bf_load(op->graph, phases, &from));
}

// Output cells of one phase (position modulo stride) meet the same weights, so each phase is a plain convolution:
//   y[step * stride + phase] = sum over t of x[step - t] * w[t * stride + phase]
// That is a contraction, and it multiplies by no inserted zeros.
static bf_status lower_conv_transpose(bf_op *op) {
  BF_TRY(check_operands(op));
  BF_TRY(bf_check_rank(op, 0, 3, 2 + MAX_TRANSPOSED_AXES));
  bf_node *x = op->inputs[0], *w = op->inputs[1];
  int64_t groups = 1;
  bf_window window;
  BF_TRY(bf_convolution_read(op, x, w, &groups, &window));
  BF_REQUIRE(w->shape.dims[0] == x->shape.dims[1], "the weights %s do not start with the channels of the input %s",
             bf_shape_text(op, &w->shape), bf_shape_text(op, &x->shape));
  const int64_t reads = x->shape.dims[1] / groups, writes = w->shape.dims[1];
  const bf_shape input = bf_spatial_shape(&x->shape);
  bf_shape extent, shape;
  BF_TRY(bf_check_shape(op, BF_SHAPE(groups, writes)));
  BF_TRY(transposed_extent(op, &input, &window, &extent));
  BF_TRY(bf_image_shape(op, x->shape.dims[0], groups * writes, &extent, &shape));
  BF_TRY(spread_weights(op, &window, &w));

  const int rank = input.rank;
  bf_shape phased = {3 + 2 * rank, {shape.dims[0], groups, writes}}, over = {1 + rank, {reads}};
  for (int i = 0; i < rank; i++) {
    phased.dims[3 + i] = window.stride[i];
    phased.dims[3 + rank + i] = bf_ceil_div(extent.dims[i] + window.before[i] % window.stride[i], window.stride[i]);
    over.dims[1 + i] = bf_ceil_div(w->shape.dims[i + 2], window.stride[i]);
  }
  BF_TRY(bf_check_shape(op, &phased));
  const bf_index at = bf_output_axes(op->pool, &phased), tap = bf_reduced_axes(op->pool, &over);
  const bf_expr channel = bf_strided(op, at.at[1], reads, tap.at[0]);
  bf_index in_x = *BF_AT(at.at[0], channel), in_w = *BF_AT(channel, at.at[2]);
  for (int i = 0; i < rank; i++) {
    const bf_expr step = bf_affine(op->pool, at.at[3 + rank + i], 1, window.before[i] / window.stride[i]);
    in_x.at[in_x.rank++] = bf_sub(op, step, tap.at[i + 1]);
    in_w.at[in_w.rank++] = bf_strided(op, tap.at[i + 1], window.stride[i], at.at[3 + i]);
  }
  const bf_expr product = bf_mul(op, bf_load(op->graph, x, &in_x), bf_load(op->graph, w, &in_w));
  bf_node *phases = NULL;
  BF_TRY(bf_convolution_sum(op, &phased, &over, product, op->inputs[2], x->dtype, &phases));
  op->outputs[0] = interleave_phases(op, phases, &window, &shape);
  return BF_OK;
}

static bf_status shape_from_input(bf_op *op, int input, bf_shape *out) {
  bf_ints dims;
  BF_TRY(bf_input_ints(op, input, &dims));
  return bf_shape_of_ints(op, dims, out);
}

// Each image cell sums the column cells whose windows cover it.
static bf_status lower_col2im(bf_op *op) {
  BF_TRY(bf_check_type(op, 0, BF_NUMBERS));
  BF_TRY(bf_check_rank(op, 0, 3, 3));
  bf_node *columns = op->inputs[0];
  bf_shape image, block, places, shape;
  BF_TRY(shape_from_input(op, 1, &image));
  BF_TRY(shape_from_input(op, 2, &block));
  BF_REQUIRE(image.rank == block.rank, "the image shape %s and the block shape %s differ in rank",
             bf_shape_text(op, &image), bf_shape_text(op, &block));
  bf_window window;
  BF_TRY(bf_window_read(op, image.rank, &block, &window));
  BF_TRY(bf_window_slide(&window, &image, false, &places));
  const int64_t cells = bf_shape_count(&block);
  BF_REQUIRE(columns->shape.dims[1] % cells == 0 && columns->shape.dims[2] == bf_shape_count(&places),
             "the input %s does not hold blocks of %s at %s places", bf_shape_text(op, &columns->shape),
             bf_shape_text(op, &block), bf_shape_text(op, &places));
  BF_TRY(bf_image_shape(op, columns->shape.dims[0], columns->shape.dims[1] / cells, &image, &shape));

  const bf_index at = bf_output_axes(op->pool, &shape), tap = bf_reduced_axes(op->pool, &block);
  bf_index place = {.rank = image.rank};
  bf_expr covers = bf_bool(op->pool, true);
  for (int i = 0; i < image.rank; i++) {
    const bf_expr start = bf_sub(op, at.at[i + 2], bf_window_position(op, &window, i, bf_int(op->pool, 0), tap.at[i]));
    covers = bf_and(op, covers, bf_below(op, bf_imod(op->pool, start, window.stride[i]), 1));
    place.at[i] = bf_idiv(op->pool, start, window.stride[i]);
  }
  covers = bf_and(op, covers, bf_in_bounds(op->graph, &places, &place));
  const bf_index from = *BF_AT(at.at[0], bf_strided(op, at.at[1], cells, bf_flatten(op->pool, &tap, &block)),
                               bf_flatten(op->pool, &place, &places));
  op->outputs[0] =
      bf_reduce(op->graph, BF_ADD, columns->dtype, &shape, &block, bf_load_if(op->graph, covers, columns, &from));
  return BF_OK;
}

static bf_status lower_causal_conv(bf_op *op) {
  BF_TRY(check_operands(op));
  BF_TRY(bf_check_rank(op, 0, 3, 3));
  BF_TRY(bf_check_rank(op, 1, 3, 3));
  bf_node *x = op->inputs[0], *w = op->inputs[1], *bias = op->inputs[2];
  const int64_t channels = x->shape.dims[1], length = x->shape.dims[2], width = bf_max(w->shape.dims[2], 1);
  const bf_shape state = *BF_SHAPE(x->shape.dims[0], channels, width - 1);
  int activation = 0;
  BF_TRY(bf_attribute_choice(op, "activation", "none silu swish", &activation));
  BF_TRY(bf_check_shape(op, &state));
  BF_TRY(bf_check_input_shape(op, 1, BF_SHAPE(channels, 1, width)));
  BF_TRY(bf_check_input_shape(op, 2, BF_SHAPE(channels)));
  BF_TRY(bf_check_input_shape(op, 3, &state));
  bf_node *history = NULL;
  BF_TRY(
      bf_join(op, (bf_node *[]){op->inputs[3] ? op->inputs[3] : bf_fill(op, x->dtype, &state, 0), x}, 2, 2, &history));

  const bf_index at = bf_output_axes(op->pool, &x->shape);
  const bf_expr tap = bf_reduced_axes(op->pool, BF_SHAPE(width)).at[0];
  const bf_expr product = bf_mul(op, bf_load_moved(op, history, &at, 2, bf_add(op, at.at[2], tap)),
                                 bf_load(op->graph, w, BF_AT(at.at[1], bf_int(op->pool, 0), tap)));
  bf_expr y = bf_load(op->graph, bf_reduce(op->graph, BF_ADD, product->type, &x->shape, BF_SHAPE(width), product), &at);
  if (bias) y = bf_add(op, y, bf_load(op->graph, bias, BF_AT(at.at[1])));
  op->outputs[0] = bf_map(op->graph, x->dtype, &x->shape, activation ? bf_mul(op, y, bf_sigmoid(op, y)) : y);
  op->outputs[1] = bf_slice(op, history, 2, length, width - 1, 1);
  return BF_OK;
}

BF_OPERATORS(convolution) = {
    {"Conv", lower_conv, 2, 3, .attributes = BF_WINDOW_ATTRIBUTES " group"},
    {"ConvTranspose", lower_conv_transpose, 2, 3,
     .attributes = BF_WINDOW_ATTRIBUTES " group output_padding output_shape", .note = "Up to 4 spatial axes."},
    {"Col2Im", lower_col2im, 3, 3, .attributes = "dilations pads strides", .since = 18},
    {"CausalConvWithState", lower_causal_conv, 2, 4, .attributes = "activation", .since = 27},
    {0}};
