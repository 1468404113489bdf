#include "emulator/ptx/lexer.h"

#include <errno.h>

#include "emulator/program.h"

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '$'; }

static bool starts_with(const emu_lexer *lexer, const char *at, const char *text) {
  const size_t length = strlen(text);
  return (size_t)(lexer->end - at) >= length && !memcmp(at, text, length);
}

static const char *line_end(const emu_lexer *lexer, const char *at) {
  const char *end = memchr(at, '\n', lexer->end - at);
  return end ? end : lexer->end;
}

static const char *skip_blanks(emu_lexer *lexer, const char *at) {
  while (at < lexer->end) {
    if (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n' || !*at) {
      lexer->line += *at++ == '\n';
    } else if (starts_with(lexer, at, "//")) {
      // The marks of an rTask are comments to ptxas, and instructions to us.
      if (starts_with(lexer, at, "// bf.task ") || starts_with(lexer, at, "// bf.keep ") ||
          starts_with(lexer, at, "// bf.done;"))
        return at + 3;
      at = line_end(lexer, at);
    } else if (starts_with(lexer, at, "/*")) {
      for (at += 2; at < lexer->end && !starts_with(lexer, at, "*/"); at++) lexer->line += *at == '\n';
      at = at < lexer->end ? at + 2 : at;
    } else {
      break;
    }
  }
  return at;
}

static const char *word_end(const emu_lexer *lexer, const char *at, bool dots) {
  while (at < lexer->end) {
    if (is_letter(*at) || is_digit(*at) || (dots && *at == '.'))
      at++;
    else if (starts_with(lexer, at, "::"))
      at += 2;
    else
      break;
  }
  return at;
}

static const char *number_end(const emu_lexer *lexer, const char *start) {
  const char *at = word_end(lexer, start, true);
  const bool hex = at - start > 1 && start[0] == '0' && is_letter(start[1]);
  if (!hex && at < lexer->end && (at[-1] | 0x20) == 'e' && (*at == '+' || *at == '-'))
    return word_end(lexer, at + 1, false);
  return at;
}

void emu_advance(emu_lexer *lexer) {
  const char *start = emu_failed(lexer) ? lexer->end : skip_blanks(lexer, lexer->next), *at = start;
  if (at == lexer->end) {
    lexer->token = EMU_END;
  } else if (is_letter(*at) || *at == '%' || *at == '.') {
    lexer->token = *at == '.' ? EMU_DIRECTIVE : EMU_NAME;
    at = word_end(lexer, at + 1, *at != '.');
  } else if (is_digit(*at)) {
    lexer->token = EMU_NUMBER;
    at = number_end(lexer, at);
  } else if (*at == '"') {
    lexer->token = EMU_STRING;
    const char *end = line_end(lexer, at), *quote = memchr(at + 1, '"', end - at - 1);
    at = quote ? quote + 1 : end;
  } else if (*at > ' ' && *at < 0x7f) {
    lexer->token = (unsigned char)*at++;
  } else {
    emu_error(lexer, "byte 0x%02x is not PTX", (unsigned char)*at);
    return;
  }
  lexer->word = (emu_word){start, (uint32_t)(at - start)};
  lexer->next = at;
}

emu_lexer emu_lexer_start(const char *text, size_t length, bf_text *error) {
  emu_lexer lexer = {.next = text, .end = text + length, .word = {text, 0}, .line = 1, .error = error};
  emu_advance(&lexer);
  return lexer;
}

void emu_error(emu_lexer *lexer, const char *format, ...) {
  lexer->token = EMU_END;
  if (emu_failed(lexer)) return;
  bf_text_printf(lexer->error, "PTX line %u: ", lexer->line);
  va_list args;
  va_start(args, format);
  bf_text_vprintf(lexer->error, format, args);
  va_end(args);
}

bool emu_accept(emu_lexer *lexer, int token) {
  if (lexer->token != token) return false;
  emu_advance(lexer);
  return true;
}

bool emu_accept_word(emu_lexer *lexer, const char *word) {
  return lexer->token != EMU_END && emu_word_is(lexer->word, word) && emu_accept(lexer, lexer->token);
}

emu_word emu_expect(emu_lexer *lexer, int token) {
  static const char *const names[] = {"the end", "a name", "a directive", "a number", "a string"};
  const emu_word word = lexer->word;
  if (emu_accept(lexer, token)) return word;
  const char quoted[] = {'"', (char)token, '"', 0};
  const char *wanted = token <= EMU_STRING ? names[token] : quoted;
  if (lexer->token == EMU_END || lexer->token == EMU_STRING)
    emu_error(lexer, "expected %s, found %s", wanted, names[lexer->token]);
  else
    emu_error(lexer, "expected %s, found \"%.*s\"", wanted, EMU_WORD(word));
  return (emu_word){"?", 1};
}

// Returns where the number ends.
static char *read_number(char *text, emu_literal *literal) {
  char *end = text;
  const int prefix = text[0] == '0' ? text[1] | 0x20 : 0;
  if (prefix == 'f' || prefix == 'd') {
    *literal = (emu_literal){prefix == 'f' ? EMU_SINGLE : EMU_DOUBLE, strtoull(text + 2, &end, 16)};
    return end - text == (prefix == 'f' ? 10 : 18) ? end : text;
  }
  if (prefix != 'x' && strpbrk(text, ".eE")) {
    *literal = (emu_literal){EMU_DOUBLE, emu_double_bits(strtod(text, &end))};
    return end;
  }
  errno = 0;
  literal->bits = prefix == 'b' ? strtoull(text + 2, &end, 2) : strtoull(text, &end, 0);
  return errno ? text : end + (*end == 'U');
}

emu_literal emu_expect_literal(emu_lexer *lexer) {
  const bool negative = emu_accept(lexer, '-');
  const emu_word word = emu_expect(lexer, EMU_NUMBER);
  char text[80] = {0};
  emu_literal literal = {0};
  memcpy(text, word.chars, bf_min(word.length, sizeof text - 1));
  if (read_number(text, &literal) - text != word.length) emu_error(lexer, "\"%.*s\" is not a number", EMU_WORD(word));
  if (negative && literal.form == EMU_INTEGER) literal.bits = 0 - literal.bits;
  if (negative && literal.form != EMU_INTEGER) literal.bits ^= 1ULL << (literal.form == EMU_SINGLE ? 31 : 63);
  return literal;
}

uint32_t emu_expect_count(emu_lexer *lexer, uint32_t limit) {
  const emu_literal literal = emu_expect_literal(lexer);
  if (literal.form == EMU_INTEGER && literal.bits <= limit) return (uint32_t)literal.bits;
  emu_error(lexer, "expected a whole number from 0 to %u", limit);
  return 0;
}

void emu_skip_line(emu_lexer *lexer) {
  lexer->next = line_end(lexer, lexer->next);
  emu_advance(lexer);
}

void emu_skip_nested(emu_lexer *lexer, int open, int close) {
  emu_expect(lexer, open);
  for (size_t depth = 1; depth; emu_advance(lexer)) {
    if (lexer->token == EMU_END) {
      emu_expect(lexer, close);
      return;
    }
    depth += (lexer->token == open) - (lexer->token == close);
  }
}
