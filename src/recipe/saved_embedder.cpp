#include "recipe/saved_embedder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "recipe/dense.h"
#include "recipe/enum_names.h"

namespace forevec {
namespace {

using nlohmann::ordered_json;

constexpr int format_version = 1;

template <class Enum>
Enum parse_json_enum(const Json& json) {
  const auto name = json.as<std::string>();
  try {
    return parse_enum<Enum>("value", name);
  } catch (const InputError& error) {
    json.reject(fmt::format("has the {}", error.what()));
  }
}

std::vector<Template> parse_template_list(const std::optional<Json>& list) {
  std::vector<Template> templates;
  for (const Json& item : list ? list->items() : std::vector<Json>()) {
    if (item.is_object()) {
      item.require_known_keys({"chat"});
      templates.push_back({item.get<std::string>("chat"), true});
    } else {
      templates.push_back({item.as<std::string>()});
    }
  }
  return templates;
}

Templates parse_templates(const Json& json) {
  json.require_known_keys({"plain", "instructed"});
  return {parse_template_list(json.find("plain")), parse_template_list(json.find("instructed"))};
}

std::vector<Dense> parse_dense_layers(const std::optional<Json>& list) {
  std::vector<Dense> dense_layers;
  for (const Json& json : list ? list->items() : std::vector<Json>()) {
    json.require_known_keys({"inputs", "outputs", "bias", "activation"});
    dense_layers.push_back({json.get<int>("inputs"), json.get<int>("outputs"),
                            json.get<bool>("bias"),
                            parse_json_enum<DenseActivation>(json.at("activation"))});
  }
  return dense_layers;
}

Readout parse_readout(const Json& json) {
  json.require_known_keys({"site", "layers", "positions", "gate", "router"});
  const auto layer_list = json.at("layers").as_list<int>();
  const std::set<int> layers(layer_list.begin(), layer_list.end());
  return {parse_json_enum<Site>(json.at("site")),
          {layers.begin(), layers.end()},
          parse_json_enum<Positions>(json.at("positions")),
          json.get("gate", 1.0F),
          parse_dense_layers(json.find("router"))};
}

std::vector<Readout> parse_readouts(const Json& json) {
  std::vector<Readout> readouts;
  for (const Json& item : json.is_list() ? json.items() : std::vector{json}) {
    readouts.push_back(parse_readout(item));
  }
  return readouts;
}

ordered_json serialize_dense_layers(const std::vector<Dense>& dense_layers) {
  ordered_json list;
  for (const Dense& dense : dense_layers) {
    list.push_back({{"inputs", dense.input_size},
                    {"outputs", dense.output_size},
                    {"bias", dense.has_bias},
                    {"activation", get_enum_name(dense.activation)}});
  }
  return list;
}

ordered_json serialize_readouts(const std::vector<Readout>& readouts) {
  ordered_json list;
  for (const Readout& readout : readouts) {
    ordered_json json = {{"site", get_enum_name(readout.site)},
                         {"layers", readout.layers},
                         {"positions", get_enum_name(readout.positions)}};
    if (readouts.size() > 1) json["gate"] = readout.weight;
    if (!readout.router.empty()) json["router"] = serialize_dense_layers(readout.router);
    list.push_back(json);
  }
  return list.size() == 1 ? list.front() : list;
}

// Calls `visit` with each dense layer of `recipe` and the prefix of its tensor names.
void for_each_dense_layer(auto& recipe, const auto& visit) {
  for (int index = 0; auto& dense : recipe.dense_layers)
    visit(dense, fmt::format("dense.{}", index++));
  const auto visit_routers = [&](auto& readouts, std::string_view prefix) {
    for (std::size_t readout_index = 0; readout_index < readouts.size(); ++readout_index) {
      for (int index = 0; auto& dense : readouts[readout_index].router) {
        visit(dense, fmt::format("{}.{}.{}", prefix, readout_index, index++));
      }
    }
  };
  visit_routers(recipe.readouts, "router");
  visit_routers(recipe.instructed_readouts, "instructed_router");
}

// Returns a tensor without checking its last dimension, which depends on the model. `shape` holds
// the other dimensions.
const Tensor& get_tensor_of_any_width(const Safetensors& tensors, std::string_view name,
                                      Shape shape) {
  const auto entry = tensors.tensors().find(name);
  const bool has_shape = entry != tensors.tensors().end() && !entry->second.shape.empty();
  shape.push_back(has_shape ? entry->second.shape.back() : 0);
  return tensors.get(name, shape);
}

ordered_json serialize_template_list(const std::vector<Template>& templates) {
  ordered_json list = ordered_json::array();
  for (const auto& [pattern, is_chat] : templates) {
    list.push_back(is_chat ? ordered_json{{"chat", pattern}} : ordered_json(pattern));
  }
  return list;
}

ordered_json serialize_templates(const Templates& templates) {
  return {{"plain", serialize_template_list(templates.plain)},
          {"instructed", serialize_template_list(templates.instructed)}};
}

}  // namespace

SavedEmbedder parse_saved_embedder(const Json& json) {
  // Check the version before the keys, since a newer format may have more keys.
  if (const int version = json.get<int>("format"); version != format_version) {
    json.at("format").reject(fmt::format("is {}, but this forevec reads format {}{}", version,
                                         format_version,
                                         version > format_version ? ": upgrade forevec" : ""));
  }
  json.require_known_keys({"format", "model", "commit", "documents", "queries", "instruction",
                           "eos", "look_ahead", "read_out", "instructed_read_out", "fusion",
                           "max_tokens", "overflow", "centre", "dense", "dimensions",
                           "shortening"});

  Recipe recipe{.method = "saved"};
  recipe.documents = parse_templates(json.at("documents"));
  recipe.queries = parse_templates(json.find("queries").value_or(json.at("documents")));
  recipe.instruction = json.get<std::string>("instruction", "");
  recipe.appends_eos = json.get("eos", false);
  recipe.look_ahead_count = json.get("look_ahead", 0);
  if (recipe.look_ahead_count > 0) recipe.method = "instemb";
  recipe.readouts = parse_readouts(json.at("read_out"));
  if (const auto readouts = json.find("instructed_read_out")) {
    recipe.instructed_readouts = parse_readouts(*readouts);
  }
  if (const auto name = json.find("fusion")) recipe.fusion = parse_json_enum<Fusion>(*name);
  recipe.max_tokens = json.get<int>("max_tokens");
  if (const auto name = json.find("overflow")) recipe.overflow = parse_json_enum<Overflow>(*name);
  if (json.get("centre", false)) recipe.mean = std::make_shared<std::vector<float>>();
  recipe.dense_layers = parse_dense_layers(json.find("dense"));
  if (const auto dimensions = json.find("dimensions")) recipe.dimensions = dimensions->as<int>();
  if (const auto name = json.find("shortening"))
    recipe.dimension_reduction = parse_json_enum<DimensionReduction>(*name);
  return {json.get<std::string>("model", ""), json.get<std::string>("commit", ""), recipe};
}

ordered_json to_json(const SavedEmbedder& saved_embedder) {
  const Recipe& recipe = saved_embedder.recipe;
  ordered_json json = {{"format", format_version}};
  if (!saved_embedder.model.empty()) json["model"] = saved_embedder.model;
  if (!saved_embedder.commit.empty()) json["commit"] = saved_embedder.commit;
  json["documents"] = serialize_templates(recipe.documents);
  if (recipe.queries != recipe.documents) json["queries"] = serialize_templates(recipe.queries);
  if (!recipe.instruction.empty()) json["instruction"] = recipe.instruction;
  if (recipe.appends_eos) json["eos"] = true;
  if (recipe.look_ahead_count > 0) json["look_ahead"] = recipe.look_ahead_count;
  json["read_out"] = serialize_readouts(recipe.readouts);
  if (!recipe.instructed_readouts.empty()) {
    json["instructed_read_out"] = serialize_readouts(recipe.instructed_readouts);
  }
  if (std::max(recipe.readouts.size(), recipe.instructed_readouts.size()) > 1) {
    json["fusion"] = get_enum_name(recipe.fusion);
  }
  json["max_tokens"] = recipe.max_tokens;
  json["overflow"] = get_enum_name(recipe.overflow);
  if (recipe.mean) json["centre"] = true;
  if (!recipe.dense_layers.empty()) json["dense"] = serialize_dense_layers(recipe.dense_layers);
  if (recipe.dimensions) json["dimensions"] = *recipe.dimensions;
  json["shortening"] = get_enum_name(recipe.dimension_reduction);
  return json;
}

std::vector<NamedTensor> collect_fitted_tensors(const Recipe& recipe,
                                                const Matrix& look_ahead_embeddings) {
  std::vector<NamedTensor> tensors;
  if (recipe.look_ahead_count > 0) {
    tensors.push_back({"look_ahead",
                       {look_ahead_embeddings.row_count, look_ahead_embeddings.column_count},
                       look_ahead_embeddings.values});
  }
  if (recipe.mean) tensors.push_back({"centre", {std::ssize(*recipe.mean)}, *recipe.mean});
  for_each_dense_layer(recipe, [&](const Dense& dense, const std::string& name) {
    tensors.push_back(
        {name + ".weight", {dense.output_size, dense.input_size}, dense.weights->matrix.values});
    if (dense.has_bias)
      tensors.push_back({name + ".bias", {dense.output_size}, dense.weights->bias});
  });
  return tensors;
}

SavedEmbedder read_saved_embedder(const std::filesystem::path& directory) {
  SavedEmbedder saved_embedder = parse_saved_embedder(Json::read(directory / "forevec.json"));
  Recipe& recipe = saved_embedder.recipe;
  const std::filesystem::path file = directory / "forevec.safetensors";
  if (recipe.look_ahead_count > 0) {
    saved_embedder.look_ahead_embeddings =
        get_tensor_of_any_width(Safetensors(file), "look_ahead", {recipe.look_ahead_count})
            .read_matrix();
  }
  if (recipe.mean) {
    recipe.mean = std::make_shared<std::vector<float>>(
        get_tensor_of_any_width(Safetensors(file), "centre", {}).read());
  }
  for_each_dense_layer(recipe, [&](Dense& dense, const std::string& name) {
    load_dense_weights(dense, file, name);
  });
  return saved_embedder;
}

}  // namespace forevec
