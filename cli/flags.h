// Every flag, with its help and the way it is read.
#ifndef BF_CLI_FLAGS_H
#define BF_CLI_FLAGS_H

#include "cli/command.h"

typedef struct bf_flag {
  const char *name;
  const char *value;  // how the help shows it; NULL if the flag takes none
  unsigned group;
  bf_status (*read)(bf_request *request, const char *value);
  const char *help;
} bf_flag;

extern const bf_flag bf_flags[];
extern const size_t bf_flag_count;

#endif
