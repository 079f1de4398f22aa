#include "search/terms.h"

#include <sqlite3.h>
#include <xxhash.h>

#include <array>
#include <memory>
#include <string>

#include "base/fail.h"
#include "search/words.h"

namespace forevec::search {
namespace {

void check_status(int status) {
  if (status != SQLITE_OK) {
    fail<Error>("SQLite's FTS5 tokenizer failed: {}", sqlite3_errstr(status));
  }
}

// FTS5's tokenizer, which only a connection can supply. It is for one thread.
class PorterTokenizer {
 public:
  PorterTokenizer() {
    sqlite3* connection = nullptr;
    const int open_status = sqlite3_open(":memory:", &connection);
    connection_.reset(connection);
    check_status(open_status);

    fts5_api* api = nullptr;
    sqlite3_stmt* statement = nullptr;
    check_status(sqlite3_prepare_v2(connection, "SELECT fts5(?)", -1, &statement, nullptr));
    sqlite3_bind_pointer(statement, 1, static_cast<void*>(&api), "fts5_api_ptr", nullptr);
    sqlite3_step(statement);
    check_status(sqlite3_finalize(statement));

    // Marks count as letters, or Indic words would be split at each vowel sign.
    std::array arguments{"unicode61", "remove_diacritics", "2", "categories", "L* N* Co Mn Mc"};
    void* context = nullptr;
    check_status(api->xFindTokenizer(api, "porter", &context, &methods_));
    check_status(methods_.xCreate(context, arguments.data(), arguments.size(), &instance_));
  }
  PorterTokenizer(const PorterTokenizer&) = delete;
  PorterTokenizer& operator=(const PorterTokenizer&) = delete;
  ~PorterTokenizer() { methods_.xDelete(instance_); }

  [[nodiscard]] std::vector<Term> tokenize(const std::string& text) const {
    std::vector<Term> terms;
    terms.reserve(text.size() / 2 + 1);  // So that the callback cannot throw through C.
    const auto append_term = [](void* output, int, const char* stem, int size, int, int) {
      static_cast<std::vector<Term>*>(output)->push_back(XXH3_64bits(stem, size));
      return SQLITE_OK;
    };
    check_status(methods_.xTokenize(instance_, &terms, FTS5_TOKENIZE_DOCUMENT, text.data(),
                                    static_cast<int>(text.size()), append_term));
    return terms;
  }

 private:
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, sqlite3_close};
  fts5_tokenizer methods_{};
  Fts5Tokenizer* instance_ = nullptr;
};

}  // namespace

std::vector<Term> extract_terms(std::string_view text) {
  thread_local const PorterTokenizer tokenizer;
  return tokenizer.tokenize(segment_words(text));
}

}  // namespace forevec::search
