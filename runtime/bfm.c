#include "runtime/bfm.h"

#include <inttypes.h>
#include <string.h>

#include "base/hash.h"
#include "runtime/manifest.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written in the host's byte order");

enum { VERSION = 1, SECTION_ALIGNMENT = 64 };
enum { MANIFEST, CUBIN, PTX, TASKS, REPORT, WEIGHTS, SECTION_COUNT };

static const char magic[] = "\211BFM\r\n\032\n";

typedef struct header {
  char magic[8];
  uint64_t checksum;  // of all that follows it
  uint32_t version, section_count;
  uint64_t file_bytes;
  struct {
    uint64_t offset, bytes;
  } sections[SECTION_COUNT];
} header;

static const size_t summed_from = offsetof(header, version);

static bf_status write_sections(const bf_bytes *sections, const char *path) {
  static const char zeros[SECTION_ALIGNMENT] = {0};
  header head = {.version = VERSION, .section_count = SECTION_COUNT, .file_bytes = sizeof head};
  _Static_assert(sizeof head % SECTION_ALIGNMENT == 0, "the first section follows the header with no padding");
  memcpy(head.magic, magic, sizeof head.magic);
  bf_bytes parts[2 + 2 * SECTION_COUNT] = {{&head, summed_from}, {&head.version, sizeof head - summed_from}};
  for (size_t i = 0; i < SECTION_COUNT; i++) {
    const size_t padding = SECTION_ALIGNMENT - sections[i].size % SECTION_ALIGNMENT;  // never 0, so that text ends
    head.sections[i].offset = head.file_bytes;
    head.sections[i].bytes = sections[i].size;
    head.file_bytes += sections[i].size + padding;
    parts[2 + 2 * i] = sections[i];
    parts[3 + 2 * i] = (bf_bytes){zeros, padding};
  }
  head.checksum = bf_hash(parts + 1, BF_COUNT(parts) - 1).low;
  return bf_file_write(path, parts, BF_COUNT(parts));
}

bf_status bf_artifact_write(const bf_artifact *artifact, const char *path) {
  bf_text manifest = {0};
  bf_manifest_write(artifact, &manifest);
  const bf_bytes sections[SECTION_COUNT] = {[MANIFEST] = {manifest.chars, manifest.length},
                                            [CUBIN] = artifact->cubin,
                                            [PTX] = artifact->ptx,
                                            [TASKS] = artifact->tasks,
                                            [REPORT] = artifact->report,
                                            [WEIGHTS] = artifact->weights};
  bf_bfm trial = {0};
  const char *fault = bf_manifest_read(sections[MANIFEST], &trial.tables, &trial.artifact);
  bf_bfm_close(&trial);
  bf_status status =
      fault ? bf_fail(BF_CODE_FAILED, "%s: not written, because %s. This is a bug in Blockfuse.", path, fault)
            : write_sections(sections, path);
  bf_text_free(&manifest);
  return status;
}

static bf_status damaged(const char *fault) {
  return bf_bad_input("the file is damaged: %s. Copy it again, or compile the model again.", fault);
}

static bf_status refuse_other_kind(bf_bytes bytes) {
  if (bf_starts_with(bytes, "version https://git-lfs"))
    return bf_bad_input("this is a Git LFS pointer, not a compiled model. Fetch the file with: git lfs pull");
  const bool like_onnx = bytes.size && *(const char *)bytes.data == 0x08;  // its first field, ir_version
  return bf_bad_input("%s a compiled model (.bfm). Make one with: blockfuse compile MODEL.onnx -o MODEL.bfm",
                      like_onnx    ? "this looks like an ONNX file, not"
                      : bytes.size ? "this is not"
                                   : "the file is empty, so it is not");
}

static bf_status read_header(bf_bytes bytes, header *head) {
  if (!bf_starts_with(bytes, magic)) return refuse_other_kind(bytes);
  if (bytes.size < sizeof *head) return damaged("it is cut short inside its header");
  memcpy(head, bytes.data, sizeof *head);
  if (head->version != VERSION)
    return bf_bad_input("the file has format version %" PRIu32
                        ", and this Blockfuse reads version %d. "
                        "Update Blockfuse, or compile the model again.",
                        head->version, VERSION);
  if (head->file_bytes != bytes.size) {
    bf_text fault = {0};
    bf_text_printf(&fault, "it is %s, with %zu bytes where its header says %" PRIu64,
                   bytes.size < head->file_bytes ? "cut short" : "too long", bytes.size, head->file_bytes);
    bf_status status = damaged(fault.chars);
    bf_text_free(&fault);
    return status;
  }
  const bf_bytes summed = {(const char *)bytes.data + summed_from, bytes.size - summed_from};
  if (bf_hash(&summed, 1).low != head->checksum) return damaged("its checksum does not match");
  return head->section_count < SECTION_COUNT ? damaged("a section is missing") : BF_OK;
}

bf_status bf_bfm_parse(bf_bytes bytes, bf_bfm *bfm) {
  *bfm = (bf_bfm){0};
  header head = {0};
  BF_TRY(read_header(bytes, &head));
  bf_bytes sections[SECTION_COUNT];
  for (size_t i = 0; i < SECTION_COUNT; i++) {
    const uint64_t offset = head.sections[i].offset, size = head.sections[i].bytes;
    if (offset % SECTION_ALIGNMENT || offset >= bytes.size || size >= bytes.size - offset ||
        ((const char *)bytes.data)[offset + size] != '\0')
      return damaged("a section is out of place");
    sections[i] = (bf_bytes){(const char *)bytes.data + offset, size};
  }
  bfm->artifact = (bf_artifact){.cubin = sections[CUBIN],
                                .ptx = sections[PTX],
                                .tasks = sections[TASKS],
                                .weights = sections[WEIGHTS],
                                .report = sections[REPORT]};
  const char *fault = bf_manifest_read(sections[MANIFEST], &bfm->tables, &bfm->artifact);
  if (!fault) return BF_OK;
  bf_bfm_close(bfm);
  return damaged(fault);
}

bf_status bf_bfm_open(const char *path, bf_bfm *bfm) {
  *bfm = (bf_bfm){0};
  bf_bytes file;
  BF_TRY(bf_file_map(path, &file));
  bf_status status = bf_bfm_parse(file, bfm);
  if (status) bf_file_unmap(&file);
  bfm->mapped = file;
  return bf_status_prefix(status, "%s", path);
}

bool bf_is_bfm(const char *path) {
  bf_bytes file;
  bf_status_free(bf_file_map(path, &file));
  const bool has_magic = bf_starts_with(file, magic);
  bf_file_unmap(&file);
  return has_magic || bf_ends_with(path, ".bfm");
}

void bf_bfm_close(bf_bfm *bfm) {
  bf_arena_free(&bfm->tables);
  bf_file_unmap(&bfm->mapped);
  *bfm = (bf_bfm){0};
}
