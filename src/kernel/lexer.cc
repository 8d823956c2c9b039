#include "kernel/lexer.h"

#include <algorithm>

#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

using Kind = Token::Kind;
using Context = Token::Context;
constexpr size_t kNone = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_ascii_word(char c) {
  return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z');
}
bool is_word(char c) { return is_ascii_word(c) || c == '$' || (c & 0x80) != 0; }

/// Undoes `c_literal`, and the escapes in a preprocessor's line markers.
std::string unescape(std::string_view literal) {
  std::string text;
  for (size_t i = 1; i + 1 < literal.size(); ++i) {
    const bool is_escaped = literal[i] == '\\';
    if (is_escaped) ++i;
    if (is_escaped && is_digit(literal[i])) {
      int code = 0;
      for (int n = 0; n < 3 && i < literal.size() && is_digit(literal[i]); ++n) {
        code = code * 8 + (literal[i++] - '0');
      }
      text += static_cast<char>(code);
      --i;
    } else {
      text += literal[i];
    }
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  Lexed run() {
    while (at_ < source_.size()) step();
    end_directive();
    return std::move(out_);
  }

 private:
  /// One open #if. `settled` means that an earlier branch was certainly taken.
  struct Branch {
    bool dead, uncertain, settled;
  };

  char peek(size_t ahead = 0) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0';
  }
  bool next_is(std::string_view text) const { return source_.substr(at_).starts_with(text); }
  Branch branch() const { return branches_.empty() ? Branch{} : branches_.back(); }

  void advance_to(size_t end) {
    for (end = std::min(end, source_.size()); at_ < end; ++at_) line_ += source_[at_] == '\n';
  }

  void step() {
    const char c = peek();
    if (c == '\n') {
      end_directive();
      advance_to(at_ + 1);
      line_start_ = true;
    } else if (next_is("\\\n")) {
      advance_to(at_ + 2);
    } else if (c == ' ' || (c >= '\t' && c <= '\r')) {
      ++at_;
    } else if (next_is("//")) {
      line_comment();
    } else if (next_is("/*")) {
      const size_t end = source_.find("*/", at_ + 2);
      advance_to(end == kNone ? kNone : end + 2);
    } else if (c == '#' && line_start_) {
      directive_ = out_.tokens.size();
      line_start_ = false;
      ++at_;
    } else {
      token();
    }
  }

  void line_comment() {
    size_t end = source_.find('\n', at_);
    std::string_view text = source_.substr(at_, end - at_);
    text.remove_prefix(std::min(text.find_first_not_of("/! \t"), text.size()));
    const bool tagged = text == "@BE" || text.starts_with("@BE ") || text.starts_with("@BE\t");
    if (tagged && !branch().dead) out_.annotations.push_back({text.substr(3), file(), line_});
    while (end != kNone && source_[end - 1] == '\\') end = source_.find('\n', end + 1);
    advance_to(end);
  }

  /// An unterminated literal ends with its line, as an apostrophe in skipped prose does.
  size_t end_of_quoted(size_t open, char close) const {
    size_t i = open + 1;
    while (i < source_.size() && source_[i] != close && source_[i] != '\n') {
      i += source_[i] == '\\' ? 2 : 1;
    }
    return i < source_.size() && source_[i] == close ? i + 1 : i;
  }

  size_t end_of_raw(size_t quote) const {
    const size_t length = source_.substr(quote + 1, 17).find('(');
    if (length == kNone) return end_of_quoted(quote, '"');
    const std::string closer = cat({")", source_.substr(quote + 1, length), "\""});
    const size_t end = source_.find(closer, quote + length + 2);
    return end == kNone ? kNone : end + closer.size();
  }

  bool expects_header_name() const {
    if (directive_ == kNone) return false;
    const size_t count = out_.tokens.size() - directive_;
    if (count == 1) return is_one_of(out_.tokens.back().text, "include include_next");
    return count > 1 && out_.tokens[out_.tokens.size() - 2].text == "__has_include";
  }

  void token() {
    const char c = peek();
    Kind kind = Kind::kLiteral;
    size_t length = 1;
    if ((c == '<' || c == '"') && expects_header_name()) {
      kind = Kind::kHeaderName;
      length = end_of_quoted(at_, c == '<' ? '>' : '"') - at_;
    } else if (c == '"' || c == '\'') {
      length = end_of_quoted(at_, c) - at_;
    } else if (is_digit(c)) {
      while (is_word(peek(length)) || peek(length) == '.' ||
             (peek(length) == '\'' && is_word(peek(length + 1)))) {
        ++length;
      }
    } else if (is_word(c)) {
      while (is_word(peek(length))) ++length;
      if (peek(length) == '"' && is_one_of(source_.substr(at_, length), "R LR uR UR u8R")) {
        length = end_of_raw(at_ + length) - at_;
      } else {
        kind = Kind::kIdentifier;
      }
    } else {
      kind = Kind::kPunctuation;
      if (next_is("::") || next_is("->") || (peek(1) == '=' && contains("=!<>", {&c, 1})))
        length = 2;
      if (next_is("<<<")) length = 3;
    }
    if (directive_ != kNone || !branch().dead) {
      out_.tokens.push_back(
          {source_.substr(at_, length), kind, Context::kCode, branch().uncertain, file(), line_});
    }
    advance_to(at_ + length);
    line_start_ = false;
  }

  int32_t file() const { return static_cast<int32_t>(out_.files.size()) - 1; }

  std::string_view word(size_t index) const {
    return directive_ + index < out_.tokens.size() ? out_.tokens[directive_ + index].text : "";
  }

  void end_directive() {
    if (directive_ == kNone) return;
    const std::string_view name = word(0);
    const bool was_dead = branch().dead;
    Context context = name == "define" ? Context::kDefinition : Context::kOtherDirective;
    if (is_one_of(name, "if ifdef ifndef elif elifdef elifndef else")) {
      context = Context::kCondition;
      enter_branch(name);
    } else if (name == "endif" && !branches_.empty()) {
      branches_.pop_back();
    } else if (!was_dead) {
      mark_line(name == "line" ? 1 : 0);
    }
    if (was_dead && branch().dead) out_.tokens.resize(directive_);
    for (size_t i = directive_; i < out_.tokens.size(); ++i) out_.tokens[i].context = context;
    directive_ = kNone;
  }

  void enter_branch(std::string_view name) {
    Branch earlier{};
    if (name.starts_with("el")) {
      if (branches_.empty()) return;
      earlier = branches_.back();
      branches_.pop_back();
    }
    const bool bare = name.ends_with("if") && word(2).empty();
    const bool never = bare && is_one_of(word(1), "0 false");
    const bool always = name == "else" || (bare && is_one_of(word(1), "1 true"));
    branches_.push_back({.dead = branch().dead || earlier.settled || never,
                         .uncertain = branch().uncertain || earlier.uncertain || !(never || always),
                         .settled = earlier.settled || always});
  }

  void mark_line(size_t first) {
    const std::string_view digits = word(first);
    if (digits.empty() || digits.size() > 9 ||
        !std::all_of(digits.begin(), digits.end(), is_digit)) {
      return;
    }
    line_ = std::stoi(std::string(digits)) - 1;
    if (word(first + 1).starts_with('"')) out_.files.push_back(unescape(word(first + 1)));
  }

  std::string_view source_;
  size_t at_ = 0;
  int32_t line_ = 1;
  bool line_start_ = true;
  size_t directive_ = kNone;  // The index of the open directive's first token.
  std::vector<Branch> branches_;
  Lexed out_;
};

}  // namespace

Lexed lex(std::string_view source) { return Lexer(source).run(); }

std::string normalize_source(std::string_view source) {
  if (source.starts_with("\xef\xbb\xbf")) source.remove_prefix(3);
  std::string text;
  text.reserve(source.size());
  char previous = '\0';
  for (const char c : source) {
    if (c != '\n' || previous != '\r') text += c == '\r' ? '\n' : c;
    previous = c;
  }
  return text;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) &&
         std::all_of(text.begin(), text.end(), is_ascii_word);
}

std::string c_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c >= 0 && c < ' ') {
      literal += {'\\', '0', static_cast<char>('0' + c / 8), static_cast<char>('0' + c % 8)};
    } else {
      if (c == '"' || c == '\\' || c == '?') literal += '\\';
      literal += c;
    }
  }
  return literal + '"';
}

}  // namespace ranvier::jit
