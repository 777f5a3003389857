#include <cstring>
#include <numeric>

#include "formats/safetensors.h"
#include "formats/weights.h"
#include "hub/model_folder.h"
#include "models/model_config.h"
#include "tests/files/scratch.h"

namespace lockstep {
namespace {

using Safetensors = InScratchFolder;
using Config = InScratchFolder;

void write_raw(const fs::path& path, const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  const uint64_t size = header.size();
  std::memcpy(length.data(), &size, sizeof size);
  write_file(path, length + header + data);
}

std::string entry(const char* name, const char* dtype, const char* shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, dtype,
                     shape, begin, end);
}

TEST_F(Safetensors, ReadsAnyRangeOfWhatWasStreamed) {
  std::vector<float> values(11);
  std::iota(values.begin(), values.end(), 0.5f);
  const std::vector<SafetensorsWriter::Declaration> tensors{
      {"z", {2, 3}}, {"none", {0}}, {"a", {5}}};
  SafetensorsWriter writer(weights_file, tensors);
  writer.append(std::span(values).first(7));
  EXPECT_THAT(error_of([&] { writer.commit(); }, ExitCode::failure),
              HasSubstr("4 values are missing"));
  EXPECT_FALSE(is_file(weights_file));
  writer.append(std::span(values).subspan(7));
  writer.commit();

  const WeightsReader reader(".");
  EXPECT_THAT(reader.at("z").shape, ElementsAre(2, 3));
  std::vector<float> got(2);
  reader.read("a", 3, got);
  EXPECT_THAT(got, ElementsAre(9.5f, 10.5f));
  EXPECT_THAT(error_of([&] { reader.read("a", 4, got); }), HasSubstr("has 5 values"));
  EXPECT_THAT(error_of([&] { reader.read("b", 0, got); }), HasSubstr("tensor 'b' is missing"));
}

TEST_F(Safetensors, WidensHalvesFromShards) {
  // The last value of each, far past the first piece that is read, is 1.5.
  const std::string zeros(79'998, '\0');
  write_raw("1.safetensors", "{" + entry("h", "F16", "[40000]", 0, 80'000) + "}",
            zeros + '\0' + "\x3e");
  write_raw("2.safetensors", "{" + entry("b", "BF16", "[40000]", 0, 80'000) + "}",
            zeros + "\xc0\x3f");
  write_file(weights_files[1], R"({"weight_map": {"h": "1.safetensors", "b": "2.safetensors"}})");
  const WeightsReader reader(".");
  for (const char* name : {"h", "b"}) {
    std::vector<float> got(39'990, -1);
    reader.read(name, 10, got);
    EXPECT_EQ(got.back(), 1.5f);
    EXPECT_EQ(std::ranges::count(got, 0.0f), got.size() - 1);
  }
  write_file(weights_files[1], R"({"weight_map": {"h": "2.safetensors"}})");
  EXPECT_THAT(error_of([] { WeightsReader("."); }), HasSubstr("'h': it is not in 2.safetensors"));
  write_file(weights_files[1], R"({"weight_map": {"h": "../1.safetensors"}})");
  EXPECT_THAT(error_of([] { WeightsReader("."); }), HasSubstr("beside the index"));
}

TEST_F(Safetensors, RefusesADamagedFile) {
  const std::string first = entry("a", "F32", "[1]", 0, 4);
  const std::vector<std::pair<std::string, std::string>> faults{
      {entry("a", "F32", "[3]", 0, 12), "f: tensor 'a': the file is truncated"},
      {first, "4 bytes at the end belong to no tensor"},
      {first + "," + entry("b", "F32", "[1]", 2, 6), "tensor 'b': starts at byte 2"},
      {first + "," + entry("a", "F32", "[1]", 4, 8), "tensor 'a': starts at byte 4"},
      {entry("a", "F32", "[1]", 0, 8), "do not span the 4 bytes"},
      {entry("a", "F32", "[-2]", 0, 8), "shape is not a list of whole numbers"},
      {entry("a", "F32", "[4294967296,4294967296]", 0, 0), "the shape is too large"},
      {entry("a", "Q4", "[2]", 0, 8), "unknown dtype 'Q4'"},
      {"oops", "f: header: column 2: not valid JSON"},
      {"\"a\":" + std::string(100'000, '['), "nested too deeply"},
  };
  for (const auto& [header, message] : faults) {
    write_raw("f", "{" + header + "}", "12345678");
    EXPECT_THAT(error_of([] { WeightsReader("f"); }), HasSubstr(message));
  }
  write_file("f", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(error_of([] { WeightsReader("f"); }), HasSubstr("Git LFS pointer"));
  write_file("f", "");
  EXPECT_EQ(error_of([] { WeightsReader("f"); }), "f: the file is empty");
}

TEST_F(Config, MergesTheDeckAndNamesWhereAKeyCameFrom) {
  write_file("config.json", R"({"n_layer": 12, "n_head": "x", "n_inner": null, "eps": 1e-5})");
  const Deck deck = parse_deck("task: causal_lm\nmodel:\n  config: {n_layer: 2, tied: 1.5}\n",
                               "a.yaml", {{"causal_lm"}});
  const ModelConfig config = ModelConfig::load(".", deck);
  EXPECT_EQ(config.integer("n_layer"), 2);
  EXPECT_EQ(config.integer("n_inner", 7), 7);
  EXPECT_EQ(config.number("eps"), 1e-5);
  EXPECT_THAT(config.deck_places(), ElementsAre(::testing::Key("n_layer"), ::testing::Key("tied")));
  EXPECT_THAT(error_of([&] { config.integer("n_head", 1); }),
              HasSubstr("config.json: n_head: expected a whole number"));
  EXPECT_EQ(error_of([&] { config.flag("tied"); }),
            "a.yaml: line 3: model.config.tied: expected true or false, but found '1.5'");
  EXPECT_THAT(error_of([&] { config.text("model_type"); }), HasSubstr("model_type: missing"));

  ModelConfig edited = config;
  edited.set_integer("n_layer", 3);
  edited.set_json("architectures", R"(["A"])");
  edited.save(".");
  EXPECT_EQ(config.integer("n_layer"), 2);
  EXPECT_EQ(ModelConfig::load(".").integer("n_layer"), 3);
  EXPECT_THAT(read_file("config.json"), HasSubstr("\"A\""));
}

TEST_F(Config, APathIsNeverTakenForAHubName) {
  EXPECT_EQ(find_model(".", ModelParts::weights, "from"), ".");
  for (const std::string name : {"./a", "/a", "../a", "a/b/c", "a/", "~/a"}) {
    EXPECT_EQ(error_of([&] { find_model(name, ModelParts::weights, "from"); }),
              "from: there is no folder '" + name + "'");
  }
}

}  // namespace
}  // namespace lockstep
