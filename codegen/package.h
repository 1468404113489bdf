// Puts a program, its machine code and its weights into a .bfm.
#ifndef BF_CODEGEN_PACKAGE_H
#define BF_CODEGEN_PACKAGE_H

#include "codegen/nvrtc.h"
#include "codegen/program.h"

// `report` is JSON. After a failure or a kill, `path` is as it was.
BF_MUST_USE bf_status bf_package_write(const bf_program *program, const bf_device_code *code, const char *report,
                                       const char *path);

#endif
