#pragma once

#include <initializer_list>
#include <string_view>

#include "base/option.h"
#include "cluster/output.h"
#include "eval/evaluate.h"
#include "forevec/classifier.h"
#include "forevec/dedupe.h"
#include "forevec/index.h"
#include "forevec/reranker.h"
#include "recipe/enum_names.h"
#include "train/train.h"
#include "tune/tune.h"

// The table of each option struct, from which both the command line's flags and Python's keywords
// are parsed. An OptionTarget parameter that may be omitted is for an option of the command line
// only.
namespace forevec {

class OptionParser {
 public:
  virtual ~OptionParser() = default;

  // `section` is the heading in the help, where sections and options are in order of addition.
  virtual void add_options(std::string_view section, std::initializer_list<Option> options) = 0;
};

// For an enum that has `get_enum_names`.
template <class Enum>
Choice make_enum_choice(std::optional<Enum>& target) {
  const auto names = get_enum_names(Enum{});
  return {{names.begin(), names.end()},
          [&target](std::string_view name) { target = parse_enum<Enum>("value", name); }};
}

void add_json_option(OptionParser& parser, const OptionTarget& output_json);

void add_model_option(
    OptionParser& parser, const OptionTarget& model,
    const std::string& help =
        "A Hugging Face id (name@revision too), a model directory or a saved embedder. Default: "
        "HuggingFaceTB/SmolLM2-360M-Instruct");
void add_loading_options(OptionParser& parser, Options& options);

// With `methods`, --method is repeatable and stored there.
void add_recipe_options(OptionParser& parser, RecipeOptions& recipe,
                        std::vector<std::string>* methods = nullptr);

// The loading and recipe options. --model is separate because its meaning depends on the command.
void add_embedder_options(OptionParser& parser, Options& options);
void add_request_options(OptionParser& parser, Request& request);

void add_file_options(OptionParser& parser, std::vector<std::string>& paths,
                      std::vector<std::string>& include, std::vector<std::string>& exclude,
                      const OptionTarget& inline_texts);
void add_text_column_options(OptionParser& parser, std::string_view section,
                             std::vector<std::string>& columns,
                             std::optional<std::string>& id_column);
void add_table_options(OptionParser& parser, std::string_view section,
                       std::optional<Format>& format, TableOptions& table);

void add_cluster_options(OptionParser& parser, ClusterOptions& options, ClusterOutputs& outputs,
                         ColumnOptions& columns);
void add_cluster_output_options(OptionParser& parser, ClusterOptions& options,
                                ClusterOutputs& outputs);
void add_classifier_options(OptionParser& parser, ClassifierOptions& options,
                            std::vector<std::string>& outputs);
void add_dedupe_options(OptionParser& parser, DedupeOptions& options,
                        std::vector<std::string>& outputs, bool& includes_duplicates,
                        const OptionTarget& output_json = {});

void add_index_file_options(OptionParser& parser, IndexFiles& files,
                            const OptionTarget& inline_texts = {});
void add_index_request_options(OptionParser& parser, IndexRequest& request);
void add_search_options(OptionParser& parser, SearchRequest& request,
                        const OptionTarget& reranker_model = {});
void add_rerank_options(OptionParser& parser, RerankRequest& request,
                        const OptionTarget& max_hit_count = {});

// These three include the model's options.
void add_eval_options(OptionParser& parser, EvalOptions& options, std::vector<std::string>& tasks,
                      const OptionTarget& aspects = {});
void add_tune_options(OptionParser& parser, TuneOptions& options, std::filesystem::path& data_path,
                      const OptionTarget& aspects = {});
void add_train_options(OptionParser& parser, TrainOptions& options,
                       const OptionTarget& output_json = {});

}  // namespace forevec
