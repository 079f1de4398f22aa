#include "search/index_model.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "embed/run.h"
#include "runtime/loaded_model.h"

namespace forevec::search {
namespace {

namespace fs = std::filesystem;

constexpr const char* default_encoder =
    "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41";

constexpr std::uint64_t max_blob_bytes = std::uint64_t{64}
                                         << 20;  // An adapter may exceed SQLite's blob limit.

// The directory is deleted when its last shared_ptr is destroyed.
std::shared_ptr<const fs::path> make_temporary_directory() {
  std::string name = fs::temp_directory_path() / "forevec-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("cannot make the directory " + name);
  return {new fs::path(name), [](const fs::path* directory) {
            std::error_code ignored_error;
            fs::remove_all(*directory, ignored_error);
            delete directory;
          }};
}

const char* get_option_name(ModelRole role) {
  return role == ModelRole::base ? "-m" : "--instruction-model";
}

Statement select_embedder_files(Database& database, ModelRole role) {
  return database.select(read_format_version(database) == 1
                             ? "SELECT name, bytes FROM embedder WHERE ? = 0 ORDER BY rowid"
                             : "SELECT name, bytes FROM embedder WHERE model = ? ORDER BY rowid",
                         std::to_underlying(role));
}

void unpack_embedder(Database& database, ModelRole role, const fs::path& directory) {
  Statement parts = select_embedder_files(database, role);
  while (parts.step()) {
    const fs::path name = parts.get_text(0);
    if (name != name.filename()) database.throw_corruption_error();
    const std::span<const std::byte> bytes = parts.get_bytes(1);
    std::ofstream file(directory / name, std::ios::binary | std::ios::app);
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    if (!file.flush()) fail_with_errno("cannot write " + (directory / name).string());
  }
}

// Returns `model` with `recipe` applied, or nullopt if the fingerprint differs from the index's.
std::optional<Pipeline> apply_stored_recipe(const Pipeline& model, const Recipe& recipe,
                                            const ModelRecord& record) try {
  Pipeline pipeline = model.with_recipe(recipe);
  if (pipeline.compute_fingerprint() != record.fingerprint) return std::nullopt;
  return pipeline;
} catch (const InputError&) {
  return std::nullopt;  // The recipe is invalid for this model.
}

bool are_equivalent(const Pipeline& left, const Pipeline& right) {
  return left.compute_fingerprint() == right.compute_fingerprint() &&
         left.recipe().max_tokens == right.recipe().max_tokens &&
         left.recipe().overflow == right.recipe().overflow;
}

Pipeline load_stored_embedder(Options options, const fs::path& directory,
                              const std::string& index_name, const std::string& base_model_name,
                              ModelRole role) try {
  options.model = directory;
  options.recipe = {};
  return Pipeline(options);
} catch (const InputError& error) {
  fail("{} was made with the model {}; if that has moved, name it with {}: {}", index_name,
       base_model_name, get_option_name(role), error.what());
}

}  // namespace

void store_embedder(Database& database, ModelRole role, const Pipeline& pipeline) {
  const auto temporary_directory = make_temporary_directory();
  const fs::path directory = *temporary_directory / "embedder";
  save_embedder(directory, pipeline.to_saved_embedder(), false);
  for (const fs::path& path : fs::directory_iterator(directory)) {
    const File file(path);
    for (std::uint64_t offset = 0; offset < file.size(); offset += max_blob_bytes) {
      std::vector<std::byte> part(std::min(max_blob_bytes, file.size() - offset));
      file.read(offset, part);
      database.run("INSERT INTO embedder VALUES (?, ?, ?)", path.filename().string(),
                   std::span(part), std::to_underlying(role));
    }
  }
}

SavedEmbedder read_stored_recipe(Database& database, ModelRole role) {
  for (Statement files = select_embedder_files(database, role); files.step();) {
    if (files.get_text(0) != "forevec.json") continue;
    return parse_saved_embedder(Json::parse(files.get_text(1), "the recipe in " + database.name()));
  }
  database.throw_corruption_error();
}

std::optional<Aspect> find_aspect(Database& database, const std::string& instruction) {
  const std::vector<Aspect> aspects = read_aspects(database);
  if (instruction.empty() || instruction == read_stored_recipe(database).recipe.instruction) {
    return aspects.front();
  }
  const auto aspect = std::ranges::find(aspects, instruction, &Aspect::instruction);
  return aspect == aspects.end() ? std::nullopt : std::optional(*aspect);
}

TextVectors embed_texts(const Pipeline& pipeline, std::span<const std::string> texts,
                        const Request& request) {
  TextVectors vectors(texts.size());
  run_texts(pipeline, texts, request,
            [&](std::size_t text_index, std::size_t, const TokenizedInput& input) {
              vectors[text_index].push_back(input.postprocess());
            });
  return vectors;
}

bool IndexModel::has_explicit_options() const {
  const auto& [method, prompt_template, site, positions, layers, overflow, max_tokens, dimensions] =
      options_.recipe;
  return !options_.model.empty() || method || prompt_template || site || positions || layers ||
         overflow || max_tokens || dimensions;
}

Pipeline IndexModel::load_for_new_index() {
  const std::scoped_lock lock(mutex_);
  if (pipeline_) return *pipeline_;
  Options options = options_;
  if (role_ == ModelRole::base && !has_explicit_options()) {
    options.model = default_encoder;
    options.recipe.overflow = "split";  // Its own recipe would drop the end of a long passage.
  }
  fingerprint_ = pipeline_.emplace(options).compute_fingerprint();
  return *pipeline_;
}

Pipeline IndexModel::load_for_index(Database& database, const ModelRecord& record) {
  const std::scoped_lock lock(mutex_);
  if (pipeline_ && fingerprint_ == record.fingerprint) return *pipeline_;

  const std::string& index_name = database.name();
  const std::string base_model_name = read_stored_recipe(database, role_).model;
  auto embedder_directory = make_temporary_directory();
  unpack_embedder(database, role_, *embedder_directory);

  const bool has_model_option = !options_.model.empty();
  const Pipeline model =
      has_model_option
          ? Pipeline(options_)
          : load_stored_embedder(options_, *embedder_directory, index_name, base_model_name, role_);
  const std::optional<Pipeline> index_pipeline =
      apply_stored_recipe(model, read_saved_embedder(*embedder_directory).recipe, record);
  if (!index_pipeline && has_model_option) {
    fail("{} was made with another model than {} is now: leave out {}, or make a new index",
         index_name, options_.model, get_option_name(role_));
  }
  if (!index_pipeline) {
    fail(
        "the model {} has changed since {} was made: name the old one with {}, or make a new index",
        base_model_name, index_name, get_option_name(role_));
  }
  if (index_pipeline->dimensions() != record.dimensions) database.throw_corruption_error();

  const bool has_saved_recipe = has_model_option && model.loaded_model().source.saved_recipe;
  if (!are_equivalent(*index_pipeline,
                      has_saved_recipe ? model : index_pipeline->with_overrides(options_.recipe))) {
    fail(
        "{} was made with another recipe: leave out {} and the recipe's options, or make a new "
        "index",
        index_name, get_option_name(role_));
  }
  pipeline_ = index_pipeline;
  fingerprint_ = record.fingerprint;
  embedder_directory_ = std::move(embedder_directory);
  return *index_pipeline;
}

IndexModels::IndexModels(const Options& options, const std::string& instruction_model)
    : base(ModelRole::base, options), instruction(ModelRole::instruction, [&] {
        Options instruction_options = options;
        instruction_options.model = instruction_model;
        instruction_options.recipe = {};
        return instruction_options;
      }()) {}

Pipeline IndexModels::get_pipeline(Database& database, ModelRole role) {
  const std::optional<ModelRecord> record = read_model_record(database, role);
  if (!record) database.throw_corruption_error();
  return (role == ModelRole::base ? base : instruction).load_for_index(database, *record);
}

bool IndexModels::uses_instruction_model(Database& database) const {
  return instruction.has_explicit_options() ||
         read_model_record(database, ModelRole::instruction) ||
         read_settings(database)->needs_instruction_model;
}

Pipeline IndexModels::get_instruction_pipeline(Database& database) {
  if (!uses_instruction_model(database)) return get_pipeline(database, ModelRole::base);
  if (!read_model_record(database, ModelRole::instruction)) return instruction.load_for_new_index();
  return get_pipeline(database, ModelRole::instruction);
}

}  // namespace forevec::search
