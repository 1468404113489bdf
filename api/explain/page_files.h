// The text of every file in api/explain/page/, embedded at build time.
#ifndef BF_API_EXPLAIN_PAGE_FILES_H
#define BF_API_EXPLAIN_PAGE_FILES_H

#include <stddef.h>

typedef struct {
  const char *name, *text;
} bf_page_file;

extern const bf_page_file bf_page_files[];
extern const size_t bf_page_file_count;

#endif
