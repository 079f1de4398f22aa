// Exposes the prompt and hub code to the Python tests. It reads one JSON request per line from
// standard input and writes one JSON response per line to standard output.

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "forevec/error.h"
#include "hub/hub.h"
#include "prompt/prompt.h"

namespace forevec {
namespace {

using nlohmann::json;

json handle_fetch(const json& request) {
  json progress = json::array();
  FetchOptions options{.update = request.value("update", false)};
  options.progress = [&](std::string_view task, std::int64_t completed, std::int64_t total) {
    if (request.value("cancel_at", "") == task) throw Error("cancelled");
    progress.push_back({task, completed, total});
  };
  options.validate = [&](const std::filesystem::path& directory) {
    if (request.value("reject", false) && exists(directory / "config.json"))
      throw Error("rejected");
  };
  const ModelDirectory directory = fetch_model(request.at("fetch").get<std::string>(), options);
  return {{"path", directory.path.string()}, {"commit", directory.commit}, {"progress", progress}};
}

json handle_prompt(const json& request) {
  static std::map<std::string, Tokenizer> tokenizers;
  const std::map<std::string, Overflow> policies = {{"split", Overflow::split},
                                                    {"cut", Overflow::truncate},
                                                    {"cut_left", Overflow::truncate_left},
                                                    {"cut_tokens", Overflow::truncate_tokens}};
  const auto directory = request.at("directory").get<std::string>();
  const auto chat_template =
      request.value("chat", false) ? std::optional(ChatTemplate(directory)) : std::nullopt;
  const Prompt prompt(tokenizers.try_emplace(directory, directory).first->second,
                      request.value("template", "{text}"), request.value("instruction", ""),
                      request.value("max_tokens", 8192), chat_template);

  json windows = json::array();
  for (const Window& window :
       prompt.make_windows(request.at("text").get<std::string>(),
                           policies.at(request.value("overflow", "split")))) {
    json text_spans = json::array();
    for (const TokenSpan text_span : window.text_spans)
      text_spans.push_back({text_span.begin, text_span.end});
    windows.push_back({{"ids", window.tokens}, {"text_spans", text_spans}});
  }
  return {{"windows", windows}};
}

json handle_render(const json& request) {
  const ChatTemplate chat_template(request.at("directory").get<std::string>());
  const auto message = request.at("render").get<std::string>();
  return {{"rendered", chat_template.prefix() + std::string(chat_template.trim(message)) +
                           chat_template.suffix()}};
}

json handle_request(const std::string& line) {
  try {
    const json request = json::parse(line);
    if (request.contains("fetch")) return handle_fetch(request);
    return request.contains("render") ? handle_render(request) : handle_prompt(request);
  } catch (const InputError& error) {
    return {{"error", error.what()}, {"status", 2}};
  } catch (const Error& error) {
    return {{"error", error.what()}, {"status", 1}};
  }
}

}  // namespace
}  // namespace forevec

int main() {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << forevec::handle_request(line) << '\n';
}
