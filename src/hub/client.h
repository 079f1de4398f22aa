#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "forevec/types.h"
#include "hub/http.h"

namespace forevec::hub {

// The files that a repository has at a commit.
struct Listing {
  std::string commit;
  std::vector<std::string> files;
};

struct RemoteFile {
  std::string commit;
  std::string name;
  std::string etag;  // Safe as a file name.
  std::optional<std::uint64_t> size;
};

// Whether `character` is an ASCII letter, a digit, "-", "_" or ".", which need no URL escaping.
bool is_unreserved(unsigned char character);

// A hub API client for one repository. It retries transient failures. It throws InputError if the
// hub rejects a request, and Error for other failures.
class HubClient {
 public:
  HubClient(std::string repository, Progress progress);

  Listing fetch_listing(const std::string& revision, bool allows_retries);
  RemoteFile fetch_metadata(const std::string& commit, const std::string& file_name);

  // Appends the missing bytes of `file` to `path`. The content is not verified.
  void download_file(const RemoteFile& file, const std::filesystem::path& path);

  void report_download(const RemoteFile& file, std::uint64_t byte_count, bool is_complete) const;
  void report_wait(const std::string& task) const;

  // Returns the prefix of an error message about `file_name`.
  [[nodiscard]] std::string describe_failure(const std::string& file_name) const;

 private:
  // An attempt calls `reset_retry_count` when it receives new data.
  using Attempt = std::function<void(const std::function<void()>& reset_retry_count)>;
  void run_with_retries(const std::string& error_context, bool allows_retries,
                        const Attempt& attempt);

  void require_success(const HttpResponse& response, const std::string& revision,
                       const std::string& error_context) const;
  [[nodiscard]] std::string get_file_url(const RemoteFile& file) const;

  std::string repository_;
  Progress progress_;
  std::string endpoint_;
  HttpSession session_;
};

}  // namespace forevec::hub
