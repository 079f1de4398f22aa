#include "hub/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <fstream>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "hub/settings.h"

namespace forevec::hub {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int max_retry_count = 5;
constexpr int max_unreachable_retry_count = 1;  // Before any response, the host may be offline.
constexpr auto initial_retry_delay = 250ms;     // It doubles with each retry.
constexpr std::chrono::seconds max_retry_delay = 10min;

std::string percent_encode(std::string_view text, bool keeps_slashes) {
  std::string encoded;
  for (const unsigned char character : text) {
    const bool is_literal = is_unreserved(character) || (keeps_slashes && character == '/');
    encoded += is_literal ? std::string(1, static_cast<char>(character))
                          : fmt::format("%{:02X}", character);
  }
  return encoded;
}

std::optional<std::uint64_t> parse_size(const std::string& text) {
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  return error == std::errc() ? std::optional(size) : std::nullopt;
}

std::string unquote_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

}  // namespace

bool is_unreserved(unsigned char character) {
  return (character < 128 && std::isalnum(character) != 0) || character == '-' ||
         character == '_' || character == '.';
}

HubClient::HubClient(std::string repository, Progress progress)
    : repository_(std::move(repository)),
      progress_(std::move(progress)),
      endpoint_(get_endpoint()),
      session_(endpoint_, find_token()) {}

Listing HubClient::fetch_listing(const std::string& revision, bool allows_retries) {
  const std::string error_context =
      fmt::format("there is no directory {}, and the hub cannot list its files", repository_);
  const std::string task = "Connecting to the hub";
  std::string body;
  const HttpRequest request{
      .url = fmt::format("{}/api/models/{}/revision/{}?expand=sha&expand=siblings", endpoint_,
                         repository_, percent_encode(revision, false)),
      .timeout_seconds = get_metadata_timeout(),
      .on_response =
          [&](const HttpResponse& response) {
            require_success(response, revision, error_context);
            body.clear();
            return true;
          },
      .on_body =
          [&](std::string_view chunk) {
            if (body.append(chunk).size() <= Json::max_size) return;
            fail<Error>("{}: the response exceeds {} bytes", error_context, Json::max_size);
          },
      .on_wait = [&] { report_wait(task); }};
  run_with_retries(error_context, allows_retries,
                   [&](const auto&) { session_.send_request(request); });

  try {
    const Json json = Json::parse(body, "the response of " + endpoint_);
    Listing listing{.commit = json.get<std::string>("sha")};
    for (const Json& file : json.at("siblings").items()) {
      listing.files.push_back(file.get<std::string>("rfilename"));
    }
    return listing;
  } catch (const InputError& error) {
    fail<Error>("{}: {}", error_context, error.what());
  }
}

// The storage server's ETag is not a checksum, so the hub's X-Linked-Etag takes precedence.
RemoteFile HubClient::fetch_metadata(const std::string& commit, const std::string& file_name) {
  const std::string error_context = describe_failure(file_name);
  RemoteFile file{.commit = commit, .name = file_name};
  const auto read_headers = [&](const HttpResponse& response) {
    require_success(response, commit, error_context);
    if (response.find_header("x-repo-commit").value_or(commit) != commit) {
      fail<Error>("{}: the hub returned a commit other than {}", error_context, commit);
    }
    auto etag = response.find_header("x-linked-etag");
    auto size = response.find_header("x-linked-size");
    if (!response.is_redirect()) {
      if (!etag) etag = response.find_header("etag");
      if (!size) size = response.find_header("content-length");
    }
    if (file.etag.empty()) file.etag = unquote_etag(etag.value_or(""));
    if (!file.size) file.size = size.and_then(parse_size);
    return response.is_redirect() && (file.etag.empty() || !file.size);
  };
  run_with_retries(error_context, true, [&](const auto&) {
    session_.send_request({.method = "HEAD",
                           .url = get_file_url(file),
                           .timeout_seconds = get_metadata_timeout(),
                           .on_response = read_headers,
                           .on_wait = [&] { report_download(file, 0, false); }});
  });
  if (file.etag.empty() || file.etag.starts_with('.') ||
      !std::ranges::all_of(file.etag, is_unreserved)) {
    fail<Error>("{}: its ETag {:?} is invalid; check HF_ENDPOINT", error_context, file.etag);
  }
  return file;
}

void HubClient::download_file(const RemoteFile& file, const fs::path& path) {
  const std::string error_context = describe_failure(file.name);
  std::ofstream stream;
  std::uint64_t offset = 0;
  const auto open_stream = [&](std::ios::openmode mode) {
    stream = std::ofstream(path, std::ios::binary | mode);
    if (!stream) fail_with_errno("cannot write " + path.string());
    offset = fs::file_size(path);
  };
  open_stream(std::ios::app);
  if (offset > file.size.value_or(0)) open_stream(std::ios::trunc);

  const auto accept_response = [&](const HttpResponse& response) {
    if (response.is_redirect()) return true;
    const std::string range = response.find_header("content-range").value_or("");
    if (response.status == 416 ||
        (response.status == 206 && !range.starts_with(fmt::format("bytes {}-", offset)))) {
      open_stream(std::ios::trunc);
      throw TransientError(response.url + ": the response is not the requested range");
    }
    require_success(response, file.commit, error_context);
    if (response.status != 206) open_stream(std::ios::trunc);  // The server ignores ranges.
    return true;
  };
  std::uint64_t max_offset = offset;
  run_with_retries(error_context, true, [&](const auto& reset_retry_count) {
    if (offset == file.size) return;
    const auto append_chunk = [&](std::string_view chunk) {
      offset += chunk.size();
      if (offset > file.size.value_or(offset)) {
        fail<Error>("{}: the response exceeds the expected {} bytes", error_context, *file.size);
      }
      if (!(stream << chunk << std::flush)) fail_with_errno("cannot write " + path.string());
      if (offset > std::exchange(max_offset, std::max(max_offset, offset))) reset_retry_count();
      report_download(file, offset, false);
    };
    session_.send_request({.url = get_file_url(file),
                           .timeout_seconds = get_download_timeout(),
                           .range_start = offset,
                           .on_response = accept_response,
                           .on_body = append_chunk,
                           .on_wait = [&] { report_download(file, offset, false); }});
    if (offset < file.size.value_or(0)) {
      throw TransientError(fmt::format("received {} of {} bytes", offset, *file.size));
    }
  });
}

// Only a verified file is reported as complete.
void HubClient::report_download(const RemoteFile& file, std::uint64_t byte_count,
                                bool is_complete) const {
  if (!progress_ || (!is_complete && byte_count == file.size)) return;
  progress_("Downloading " + file.name, static_cast<std::int64_t>(byte_count),
            static_cast<std::int64_t>(is_complete ? byte_count : file.size.value_or(0)));
}

void HubClient::report_wait(const std::string& task) const {
  if (progress_) progress_(task, 0, 1);
}

std::string HubClient::describe_failure(const std::string& file_name) const {
  return fmt::format("cannot download {} of {}", file_name, repository_);
}

void HubClient::run_with_retries(const std::string& error_context, bool allows_retries,
                                 const Attempt& attempt) {
  for (int retry_count = 0;; ++retry_count) {
    try {
      return attempt([&] { retry_count = 0; });
    } catch (const TransientError& error) {
      const int retry_limit =
          session_.has_received_response() ? max_retry_count : max_unreachable_retry_count;
      if (!allows_retries || retry_count >= retry_limit) {
        fail<Error>(
            "{}: {}. Check the network and try again, or pass the path of a model directory",
            error_context, error.what());
      }
      if (error.retry_after > max_retry_delay) {
        fail<Error>("{}: {}. The server requests a retry in {} seconds", error_context,
                    error.what(), error.retry_after->count());
      }
      const std::chrono::milliseconds delay =
          error.retry_after ? *error.retry_after : initial_retry_delay * (1 << retry_count);
      const std::string task =
          fmt::format("Waiting {:g} s to retry the hub", static_cast<double>(delay.count()) / 1000);
      for (auto remaining_delay = delay; remaining_delay > 0ms; remaining_delay -= poll_interval) {
        report_wait(task);
        std::this_thread::sleep_for(std::min(remaining_delay, poll_interval));
      }
    }
  }
}

void HubClient::require_success(const HttpResponse& response, const std::string& revision,
                                const std::string& error_context) const {
  if (response.status / 100 == 2 || response.is_redirect()) return;
  const std::string error_code = response.find_header("x-error-code").value_or("");
  if (error_code == "RevisionNotFound") {
    fail("{} has no branch, tag or commit named {}", repository_, revision);
  }
  if (error_code == "GatedRepo") {
    fail(
        "{0} is gated. Ask for access at https://huggingface.co/{0}, then set HF_TOKEN to a token "
        "of that account",
        repository_);
  }
  const bool is_denied = response.status == 401 || response.status == 403 ||
                         (response.status == 404 && error_code != "EntryNotFound");
  if (is_denied && session_.has_endpoint_origin(response.url)) {
    fail(
        "{} is neither a directory nor a model accessible on the hub. Check the spelling. For a "
        "private or gated model, set HF_TOKEN to a token with read access",
        repository_);
  }
  fail<Error>("{}: {}: HTTP status {}", error_context, response.url, response.status);
}

std::string HubClient::get_file_url(const RemoteFile& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository_, file.commit,
                     percent_encode(file.name, true));
}

}  // namespace forevec::hub
