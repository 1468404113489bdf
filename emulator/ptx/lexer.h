// PTX text to tokens. The first error sticks: from then on every token is the end, so that all loops stop.
#ifndef BF_EMULATOR_PTX_LEXER_H
#define BF_EMULATOR_PTX_LEXER_H

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

typedef struct emu_word {
  const char *chars;
  uint32_t length;
} emu_word;

// The arguments for "%.*s".
#define EMU_WORD(word) (int)bf_min((word).length, 200), (word).chars

static inline bool emu_word_is(emu_word word, const char *text) {
  return word.length && word.chars[0] == text[0] && strlen(text) == word.length &&
         !memcmp(word.chars, text, word.length);
}

// Punctuation is its own character.
enum { EMU_END, EMU_NAME, EMU_DIRECTIVE, EMU_NUMBER, EMU_STRING };

// A copy of a lexer is a bookmark.
typedef struct emu_lexer {
  const char *next, *end;
  int token;
  emu_word word;
  uint32_t line;
  bf_text *error;
} emu_lexer;

typedef struct emu_literal {
  enum { EMU_INTEGER, EMU_SINGLE, EMU_DOUBLE } form;
  uint64_t bits;
} emu_literal;

emu_lexer emu_lexer_start(const char *text, size_t length, bf_text *error);
void emu_advance(emu_lexer *lexer);
void emu_error(emu_lexer *lexer, const char *format, ...) BF_PRINTF(2, 3);
static inline bool emu_failed(const emu_lexer *lexer) { return lexer->error->length > 0; }

bool emu_accept(emu_lexer *lexer, int token);
bool emu_accept_word(emu_lexer *lexer, const char *word);
// Returns the token's text.
emu_word emu_expect(emu_lexer *lexer, int token);
// A number with an optional minus sign.
emu_literal emu_expect_literal(emu_lexer *lexer);
uint32_t emu_expect_count(emu_lexer *lexer, uint32_t limit);
void emu_skip_line(emu_lexer *lexer);
// From an `open` token to just past the `close` that matches it.
void emu_skip_nested(emu_lexer *lexer, int open, int close);

#endif
