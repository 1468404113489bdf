#include "compiler/onnx/accident.h"

#include <string.h>

#include "base/memory.h"

#define EXPORT "Load it in its framework and export it to ONNX, for example with torch.onnx.export."
#define WEB_PAGE "a web page, not ONNX. Download the file itself, through its raw or download link."

static const struct {
  size_t offset;
  const char *mark, *explanation;
} kinds[] = {
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint, not ONNX. " EXPORT},
    {0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint, not ONNX. " EXPORT},
    {0, "\x80\3", "a Python pickle, such as a PyTorch checkpoint, not ONNX. " EXPORT},
    {0, "\x80\4", "a Python pickle, such as a PyTorch checkpoint, not ONNX. " EXPORT},
    {0, "\x80\5", "a Python pickle, such as a PyTorch checkpoint, not ONNX. " EXPORT},
    {0, "\211BFM", "a compiled model, not ONNX. Name the .onnx file, or give this one to run, bench or inspect."},
    {0, "GGUF", "a GGUF file, not ONNX. Export the original model to ONNX."},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model, not ONNX. " EXPORT},
    {0, "\x93NUMPY", "a NumPy array, not ONNX. Check the file's name and the order of the arguments."},
    {0, "\x1f\x8b", "a gzip archive, not ONNX. Unpack it first."},
    {4, "ORTM", "an ONNX Runtime .ort file, not ONNX. Use the .onnx file that it was made from."},
    {4, "TFL3", "a TensorFlow Lite model, not ONNX. Convert it to ONNX first."},
    {8, "{\"", "a safetensors file, which holds weights and no graph. " EXPORT},
};

static bool has_mark(bf_bytes file, size_t offset, const char *mark) {
  return file.size >= offset + strlen(mark) && memcmp((const char *)file.data + offset, mark, strlen(mark)) == 0;
}

static const char *explanation(bf_bytes file) {
  if (!file.size) return "empty. Download or export it again.";
  for (size_t i = 0; i < BF_COUNT(kinds); i++)
    if (has_mark(file, kinds[i].offset, kinds[i].mark)) return kinds[i].explanation;
  size_t at = has_mark(file, 0, "\xef\xbb\xbf") ? 3 : 0;
  while (has_mark(file, at, " ") || has_mark(file, at, "\t") || has_mark(file, at, "\r") || has_mark(file, at, "\n"))
    at++;
  if (has_mark(file, at, "<")) return WEB_PAGE;
  if (has_mark(file, at, "{")) return "JSON text, not ONNX. Name the binary .onnx file.";
  return NULL;
}

bf_status bf_refuse_lfs_pointer(bf_bytes file) {
  if (!has_mark(file, 0, "version https://git-lfs")) return BF_OK;
  return bf_bad_input("the file is a Git LFS pointer, not the data itself. Fetch it with: git lfs pull");
}

bf_status bf_onnx_explain_failure(bf_bytes file, bf_status status) {
  if (!status) return BF_OK;
  bf_status plainer = bf_refuse_lfs_pointer(file);
  if (!plainer && explanation(file)) plainer = bf_bad_input("the file is %s", explanation(file));
  if (!plainer) return status;
  bf_status_free(status);
  return plainer;
}
