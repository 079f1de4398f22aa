#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "io/chunks.h"
#include "io/sources.h"
#include "io/texts.h"
#include "support/input_error.h"
#include "support/temporary_directory.h"

namespace forevec {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Rows = std::vector<std::pair<std::string, std::string>>;

class TextReaderTest : public testing::Test {
 protected:
  Rows read_rows(const std::string& name, const std::string& content) {
    input.sources = find_sources({directory.write(name, content)}, format, {});
    Rows rows;
    TextReader reader(input);
    while (const auto row = reader.next()) rows.emplace_back(row->id, row->text);
    return rows;
  }

  std::string get_read_error(const std::string& name, const std::string& content) {
    return test::get_input_error([&] { return read_rows(name, content); });
  }

  test::TemporaryDirectory directory;
  TextInput input;
  std::optional<Format> format;
};

TEST_F(TextReaderTest, ExportVariantsYieldSameRows) {
  const Rows expected_rows{{"007", "late, again"}, {"8", "é\nb"}};
  const Rows files{
      {"clean.csv", "id,text\n007,\"late, again\"\n8,\"é\nb\"\n"},
      {"windows.CSV", "\xEF\xBB\xBFID,Text\r\n007,\"late, again\"\r\n8,\"é\r\nb\""},
      {"mac.csv", "id,text\r007,\"late, again\"\r8,\"é\rb\"\r"},
      {"semicolons.csv", "id;text\n007;late, again\n8;\"é\nb\"\n"},
      {"declared.csv", "sep=;\nid;text\n007;late, again\n8;\"é\nb\"\n"},
      {"tabs.csv", "id\ttext\n007\tlate, again\n8\t\"é\nb\"\n"},
      {"plain.tsv", "text\tid\nlate, again\t007\n\"é\nb\"\t8\n"},
      {"title.csv", "Tickets\n\nid,text\n007,\"late, again\"\n\n8,\"é\nb\"\n"},
      {"padded.csv", "Tickets,,\n,,\nid,text,\n007,\"late, again\",\n,,\n8,\"é\nb\",\n"},
      {"trailing.csv", "id,text\n007,\"late, again\",\n8,\"é\nb\",\n"},
      {"spaces.csv", "id, text \n007, \"late, again\" \n8, \"é\nb\"\n"},
      {"joined.csv", "id,text\n007,\"late, again\"\n\xEF\xBB\xBFid,text\n8,\"é\nb\"\n"},
      {"padded-all.csv", "text, id\n\"late, again\", 007\n\"é\nb\", 8 \n"},
      {"wide-title.csv", "Details,,Values\nid,text,n\n007,\"late, again\",1\n8,\"é\nb\",2\n"},
      {"full-title.csv", "Export,May\nid,text\n007,\"late, again\"\n8,\"é\nb\"\n"},
      {"underlined.csv", "id,text\n--,----\n007,\"late, again\"\n8,\"é\nb\"\n"},
      {"qualtrics.csv",
       "id,text\nNumber,Why?\n"
       R"("{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}")"
       "\n007,\"late, again\"\n8,\"é\nb\"\n"},
      {"labels.csv",
       "id,text,StartDate,EndDate\nNumber,Why?,Start Date,End Date\n007,\"late, again\",1,2\n"
       "8,\"é\nb\",3,4\n"},
      {"subheader.csv", "id,text\n,Open-Ended Response\n007,\"late, again\"\n8,\"é\nb\"\n"},
      {"lines.jsonl", R"({"id":"007","text":"late, again"})"
                      "\r\n\n"
                      R"({"text":"\u00e9\nb","id":8,"more":[1]})"},
      {"array.json", R"( [{"_id":"007","Text":"late, again"}, {"_id":8,"Text":"é\nb"}] )"},
  };
  for (const auto& [name, content] : files)
    EXPECT_EQ(read_rows(name, content), expected_rows) << name;
}

TEST_F(TextReaderTest, ErrorNamesCauseAndLine) {
  const std::vector<std::array<std::string, 3>> cases{
      {"a.csv", "id,text\n1,\"open\n2,b\n", "a.csv: line 2 has a double quote that is not closed"},
      {"a.csv", "id,text\n1,\"open\n2,\"b\"\n3,c\n", "line 2 has a double quote"},
      {"a.csv", "id,text\n1,\"a\nb\"\n2,c,d\n", "line 4 has 3 field(s), but the table has 2"},
      {"a.csv", "id,text\n1,a\nrest of it\n", "line 3 has 1 field(s)"},
      {"a.csv", "id,text,note\n1,a,\n2,b, c,\n", "line 3 has 4 field(s)"},
      {"a.csv", "id,text\n1,a,\n2,b, c\n", "line 3 has 3 field(s), but the table has 2"},
      {"a.csv", "id,text,id\n1,a,2\n", R"(line 2 has both "1" and "2" under the name "id")"},
      {"a.csv", "Export,May\nkind,text\na,b\n", "if row 2 is the header, remove the title"},
      {"a.csv", "id;body\n1;a, b\n", R"(choose with --column from "id", "body")"},
      {"a.csv", ",kind,body\n0,text,a\n", R"(from "1", "kind", "body")"},
      {"a.csv", "id\n1\n", "has no column \"text\""},
      {"a.csv", "Tickets\nid;body\n1;a\n", "title above the header"},
      {"a.csv", "Tickets\ntext\na\n", "if that is the header pass --column text"},
      {"a.csv", "my parcel never came\nnor mine\n", "--no-header"},
      {"a.txt", "fine\ncaf\xE9\n", "line 2 is not UTF-8"},
      {"a.txt", "fine\ncaf\xC3", "line 2 is not UTF-8"},
      {"a.txt", "\xFF\xFEx\0\n\0\0\xD8x\0"s, "line 2 is not UTF-8, or not what a BOM"},
      {"a.txt", "\xFF\xFEx\0\n\0x"s, "line 2 is not UTF-8, or not what a BOM"},
      {"a.txt", "a\0b\0"s, "--encoding utf-16le"},
      {"a.json", "[\0{\0"s, "--encoding utf-16le"},
      {"a.jsonl", "{\"text\":\"caf\xE9\"}", "windows-1252"},
      {"a.jsonl", "{\"text\":\"a\"}\n{\"text\":\"b\n{}", "line 2 starts a value that is not valid"},
      {"a.jsonl", R"({"id":1,"txet":"b"})", "has no column \"text\""},
      {"a.jsonl", R"({"id":1,"fields":{"summary":"b"}} {})", R"(such as "fields.summary")"},
      {"a.json", R"({"tickets":[{"text":"a"}],"count":1})", R"(such as "tickets.text")"},
      {"a.json", R"({"id":{"0":1},"text":{"0":"a"}})", R"(orient="records")"},
      {"a.json", R"({"0":{"text":"a"},"1":{"text":"b"}})", R"(orient="records")"},
      {"a.json", R"({"columns":["text"],"data":[["a"]]})", R"(orient="records")"},
      {"a.jsonl", "{\"text\":\"a\"\n{\"text\":\"b\"}\n", "line 1 starts a value that is not valid"},
      {"a.jsonl", R"({"text":["a"]})", "a list or an object in the column \"text\""},
      {"a.jsonl", "{\"text\":\"a\",\"b\":" + std::string(9999, '[') + std::string(9999, ']') + "}",
       "128 levels"},
      {"a.json", R"(["a", "b")", "truncated"},
      {"a.json", R"(["a" "b"])", "lacks a comma"},
      {"a.json", R"(["a", {"text": b}])", "(item 2)"},
      {"a.json", R"(["a"] ["b"])", "after the end"},
      {"a.json", "[1, 2]", "neither an object nor a string"},
      {"a.txt.gz", "\x1f\x8b\x08", "gzip data is truncated"},
      {"a.xlsx", "id,text\n", "not an .xlsx workbook"},
      {"a.parquet", "id,text\n1,a text\n", "not a Parquet file"},
      {"a.xls", "", "unknown extension"},
      {"no_extension", "id,text\n1,a\n", "looks like a table or JSON"},
      {"no_extension", "{\"text\":\"a\"}\n", "looks like a table or JSON"},
  };
  for (const auto& [name, content, message] : cases) {
    EXPECT_THAT(get_read_error(name, content), HasSubstr(message));
  }
}

TEST_F(TextReaderTest, RejectsRowAboveSizeLimit) {
  const std::string text((16 << 20) + 1, 'a');
  EXPECT_THAT(get_read_error("a.txt", text),
              HasSubstr("line 1 is longer than the limit of 16 MiB"));
  EXPECT_THAT(get_read_error("a.json", "\"" + text + "\""), HasSubstr("limit of 16 MiB"));
  EXPECT_THAT(get_read_error("a.csv", "id,text\n" + std::string(20000, ',')),
              HasSubstr("16384 fields"));
}

TEST_F(TextReaderTest, KeepsEmptyTextsAndSkipsBlankLines) {
  const Rows expected{{"1", "a"}, {"2", ""}, {"3", "b"}};
  EXPECT_EQ(read_rows("a.csv", "id,text\n1,a\n\n2,\n3,b\n"), expected);
  EXPECT_EQ(read_rows("a.csv", "text\na\n\n\"\"\nb\n"), expected);
  EXPECT_EQ(read_rows("a.json", R"(["a",null,"b"])"), expected);
  EXPECT_EQ(read_rows("a.txt", "\na\n \t\nb"), (Rows{{"1", "a"}, {"2", "b"}}));
  EXPECT_EQ(read_rows("a.csv", ""), Rows());
}

TEST_F(TextReaderTest, PreservesTextsAndIdsVerbatim) {
  EXPECT_EQ(read_rows("a.jsonl", R"({"id":12345678901234567890123,"text":1.50})"),
            (Rows{{"12345678901234567890123", "1.50"}}));
  EXPECT_EQ(read_rows("a.tsv", "id\ttext\n1\t\"Fragile\" it said\n2\ta 5\" nail\n"),
            (Rows{{"1", "\"Fragile\" it said"}, {"2", "a 5\" nail"}}));
  EXPECT_EQ(read_rows("a.csv", "text\nlate, again; sorry\n"), (Rows{{"1", "late, again; sorry"}}));
}

TEST_F(TextReaderTest, AppliesColumnAndEncodingOptions) {
  input.columns = {"title", "BODY"};
  input.id_column = "key";
  EXPECT_EQ(read_rows("a.csv", "Report\nbody|id|key|title\nb|1|x|a\nc|2|y|\n"),
            (Rows{{"x", "a b"}, {"y", "c"}}));
  EXPECT_THAT(get_read_error("a.csv", "title,body\na,b\n"), HasSubstr("no column \"key\"; it has"));

  input = {.table = {.encoding = "windows-1252", .no_header = true}, .columns = {"2"}};
  format = Format::unquoted_tsv;
  EXPECT_EQ(read_rows("a.dat", "x\t\"caf\xE9\ny\tb\n"), (Rows{{"1", "\"café"}, {"2", "b"}}));
}

TEST_F(TextReaderTest, DecodesWithoutLoss) {
  input.table.encoding = "shift_jis";
  EXPECT_THAT(get_read_error("a.txt", "fine\n\x82\xFF\n"),
              HasSubstr("line 2 is not UTF-8, or not what"));
  // A BOM overrides the encoding option, and a literal U+FFFD is valid text.
  EXPECT_EQ(read_rows("a.txt", "\xEF\xBB\xBFé"), (Rows{{"1", "é"}}));
  EXPECT_EQ(read_rows("a.txt", "\xFF\xFE\xFD\xFF"), (Rows{{"1", "\uFFFD"}}));

  // Multi-byte characters span buffer boundaries.
  std::string bytes = "x";
  std::string text = "x";
  for (int count = 0; count < 20'000; ++count) {
    bytes += "\x82\xA0";
    text += "あ";
  }
  EXPECT_EQ(read_rows("a.txt", bytes), (Rows{{"1", text}}));
  EXPECT_EQ(read_rows("a.txt", "\xEF\xBB\xBF" + text), (Rows{{"1", text}}));
}

TEST_F(TextReaderTest, RepeatedColumnsAndKeysAreJoined) {
  const Rows expected{{"1", "a b"}, {"2", "c"}};
  EXPECT_EQ(read_rows("a.csv", "text,id,text\na,1,b\n,2,c\n"), expected);
  EXPECT_EQ(read_rows("a.jsonl", R"({"text":"a","text":"b"} {"text":"c"})"), expected);
}

TEST_F(TextReaderTest, ColumnNamesAreCaseInsensitiveAndExactMatchTakesPrecedence) {
  input.columns = {"ÄNDERUNG"};
  EXPECT_EQ(read_rows("a.csv", "id,änderung\n1,a\n"), (Rows{{"1", "a"}}));
  EXPECT_EQ(read_rows("a.jsonl", R"({"änderung":"a","ÄNDERUNG":"b"} {"Änderung":"c"})"),
            (Rows{{"1", "b"}, {"2", "c"}}));
}

TEST_F(TextReaderTest, UnusableJsonTextsAreEmptyRows) {
  for (const std::string value : {"NaN", "Infinity", "-Infinity", "null", "[]", "{ }"}) {
    EXPECT_EQ(
        read_rows("a.jsonl", R"({"text":)" + value + R"(,"n":NaN} {"n":-1} {"text":"\" NaN"})"),
        (Rows{{"1", ""}, {"2", ""}, {"3", "\" NaN"}}));
  }
}

TEST_F(TextReaderTest, UnpairedSurrogatesBecomeReplacementCharacters) {
  EXPECT_EQ(read_rows("a.json", R"(["a\ud83d", "\uDE00\ud83d\ude00\ud83d\n", "\\ud83d"])"),
            (Rows{{"1", "a\uFFFD"}, {"2", "\uFFFD😀\uFFFD\n"}, {"3", "\\ud83d"}}));
}

std::string repeat_line(const std::string& line, int count) {
  std::string lines;
  while (count-- > 0) lines += line + '\n';
  return lines;
}

TEST_F(TextReaderTest, ReadsJsonKeysThatFirstAppearLate) {
  const std::string first_rows = repeat_line(R"({"a":1,"b":2})", 1500);
  const Rows rows = read_rows("a.jsonl", first_rows + R"({"Text":"late","id":"x"})");
  EXPECT_THAT(std::span(rows).last(2),
              ElementsAre(Rows::value_type("1500", ""), Rows::value_type("x", "late")));
  EXPECT_THAT(get_read_error("a.jsonl", first_rows), HasSubstr("has no column \"text\""));
  EXPECT_THAT(get_read_error("a.jsonl", repeat_line(R"({"body":"a"})", 1500) + R"({"text":"b"})"),
              HasSubstr("line 1501 has another key"));
}

TEST_F(TextReaderTest, DottedPathsSelectNestedValues) {
  input.columns = {"Fields.summary", "notes.*.body", "notes.0.n", "a.b"};
  input.id_column = "fields.key";
  const std::string row =
      R"({"fields":{"summary":"s","key":1.50},"notes":[{"body":"x","n":7},{"body":"y"}],"a.b":"z"})";
  EXPECT_EQ(read_rows("a.jsonl", row + R"( {"fields":null})"),
            (Rows{{"1.50", "s x y 7 z"}, {"2", ""}}));
  input.columns = {"fields.sumary"};
  EXPECT_THAT(get_read_error("a.jsonl", row), HasSubstr("no column \"fields.sumary\""));
  input.columns = {"notes.body"};
  EXPECT_THAT(get_read_error("a.json", "[" + row + "]"), HasSubstr("* joins all its items"));
}

TEST_F(TextReaderTest, NestedListProvidesRows) {
  const std::string file =
      R"({"meta":{"items":[1]},"data":{"n":"]","items":[{"id":7,"f":{"text":"a"}},{"id":8}],"m":[]},"z":1})";
  input.columns = {"data.items.f.text"};
  const Rows expected{{"7", "a"}, {"8", ""}};
  EXPECT_EQ(read_rows("a.json", file), expected);
  for (const char* name : {"id", "Data.items.id"}) {
    input.id_column = name;
    EXPECT_EQ(read_rows("a.json", file), expected);
  }
  EXPECT_THAT(get_read_error("a.json", file.substr(0, file.size() - 1)), HasSubstr("truncated"));
  EXPECT_THAT(get_read_error("a.jsonl", file + "\n" + file),
              HasSubstr("line 2 starts a second object"));
}

TEST_F(TextReaderTest, NestedListIsExemptFromRowSizeLimit) {
  input.columns = {"rows.text"};
  const std::string item = '"' + std::string(1 << 20, 'a') + "\",";
  EXPECT_EQ(read_rows("a.json", R"({"rows":[)" + repeat_line(item, 17) + "\"b\"]}").size(), 18);
}

TEST_F(TextReaderTest, FileModifiedDuringReadThrows) {
  for (const std::string replacement : {"id,text\n1,a\n", "id,text\n\""}) {
    const fs::path path = directory.write("a.csv", "id,text\n" + repeat_line("1,a", 9000));
    input.sources = find_sources({path}, {}, {});
    TextReader reader(input);
    ASSERT_TRUE(reader.next());
    std::ofstream(path) << replacement;
    EXPECT_THAT(test::get_input_error([&] {
                  while (reader.next()) continue;
                  return 0;
                }),
                HasSubstr("a.csv changed while it was in use"));
  }
}

TEST_F(TextReaderTest, GlobsFilterDirectoryFiles) {
  for (const char* name : {"in/a.md", "in/b.json", "in/x/c.md", "in/x/y/[d].csv"}) {
    directory.write(name, "text\n");
  }
  const auto list_names = [&](Globs globs) {
    std::string names;
    const SourceOptions options{.reads_markdown = true, .globs = std::move(globs)};
    // Named, because GCC 16 leaks a braced list in a range-for whose initializer throws.
    const std::vector<Source> sources = find_sources({directory / "in"}, {}, {}, options);
    for (const Source& source : sources) names += source.path.stem().string();
    return names;
  };
  EXPECT_EQ(list_names({}), "abc[d]");
  EXPECT_EQ(list_names({.include = {"*.md"}}), "ac");
  EXPECT_EQ(list_names({.include = {"**/*.md", "*.csv"}}), "ac[d]");
  EXPECT_EQ(list_names({.include = {"x/*.md"}}), "c");
  EXPECT_EQ(list_names({.include = {"x"}, .exclude = {"y/"}}), "c");
  EXPECT_EQ(list_names({.exclude = {"[d].csv", directory / "in/b.json"}}), "ac");
  EXPECT_THAT(test::get_input_error([&] { return list_names({.include = {"*.txt"}}); }),
              HasSubstr("--include"));
}

std::string make_random_text(std::mt19937& random) {
  const std::vector<std::string> fragments{"\"", "\"\"", ",", ";", "\t",
                                           "\n", " ",    "é", "a", "text"};
  std::string text;
  for (auto count = random() % 6; count > 0; --count)
    text += fragments[random() % fragments.size()];
  return random() % 20 == 0 ? text + std::string(random() % 600, 'x') : text;
}

TEST_F(TextReaderTest, RandomCsvRoundTrips) {
  std::mt19937 random(1);
  for (const std::string delimiter : {",", ";", "\t"}) {
    Rows rows;
    std::string content = "id" + delimiter + "text\n";
    for (int id = 0; id < 2000; ++id) {
      const std::string text =
          rows.emplace_back(std::to_string(id), make_random_text(random)).second;
      std::string field = "\"";
      for (const char character : text) field.append(character == '"' ? 2 : 1, character);
      const bool is_unquoted = text.find_first_of("\"\n" + delimiter) == std::string::npos;
      content += std::to_string(id) + delimiter + (is_unquoted ? text : field + "\"") + "\n";
    }
    EXPECT_EQ(read_rows("a.csv", content), rows);
  }
}

TEST_F(TextReaderTest, RandomJsonRoundTrips) {
  std::mt19937 random(2);
  const std::vector<std::string> fragments{"\\",  "\"",      "{",  "]",  ",",
                                           "NaN", "\\ud83d", "😀", "\n", " "};
  Rows rows;
  nlohmann::json items;
  for (int id = 0; id < 2000; ++id) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count)
      text += fragments[random() % fragments.size()];
    rows.emplace_back(std::to_string(id), text);
    items.push_back({{"id", id}, {"text", text}, {"_" + text, {text, {{text, -1.5}}}}});
  }
  EXPECT_EQ(read_rows("a.json", items.dump(-1, ' ', true)), rows);
  input.columns = {"rows.text"};
  EXPECT_EQ(
      read_rows("a.json", nlohmann::json{{"a", items}, {"rows", items}, {"z", items}}.dump(1)),
      rows);
}

TEST_F(TextReaderTest, DirectoryScanSkipsHiddenFilesExternalLinksAndOutput) {
  for (const char* name : {"in/b.csv", "in/a/c.txt.gz", "in/.hidden.txt", "in/.git/d.txt",
                           "in/~$e.xlsx", "in/f.png", "outside/g.txt"}) {
    directory.write(name, "text\n");
  }
  fs::create_symlink(directory / "outside/g.txt", directory / "in/external.txt");
  fs::create_symlink(directory / "outside", directory / "in/directory");
  fs::create_symlink("missing", directory / "in/broken.txt");
  const auto output = directory.write(
      "in/out.jsonl", R"({"id":"1","instruction":null,"tokens":0,"embedding":null})");

  std::vector<fs::path> paths;
  for (const Source& source :
       find_sources({directory / "in"}, {}, output, {.output_kind = OutputKind::vectors})) {
    paths.push_back(source.path);
  }
  EXPECT_THAT(paths, ElementsAre(directory / "in/a/c.txt.gz", directory / "in/b.csv"));
  EXPECT_THAT(test::get_input_error(
                  [&] { return find_sources({directory / "in"}, {}, directory / "in/b.csv"); }),
              HasSubstr("both input and output"));
}

TEST(Chunks, AreBoundedInVectorsAndBytes) {
  const auto get_chunk_sizes = [](const TextInput& input, std::size_t instruction_count) {
    std::vector<std::size_t> chunk_sizes;
    ChunkReader reader(input, instruction_count);
    while (const auto chunk = reader.next()) chunk_sizes.push_back(chunk->texts.size());
    return chunk_sizes;
  };
  EXPECT_THAT(get_chunk_sizes({.texts = std::vector(1100, "a"s)}, 0), ElementsAre(1024, 76));
  EXPECT_THAT(get_chunk_sizes({.texts = std::vector(600, "a"s)}, 4), ElementsAre(256, 256, 88));
  EXPECT_THAT(get_chunk_sizes({.texts = std::vector(3, std::string(100'000, 'a'))}, 1),
              ElementsAre(2, 1));
}

}  // namespace
}  // namespace forevec
