// test_tokenize.py compares the ids with those of `tokenizers`; this covers what it cannot reach.
#include "tokenizer/tokenizer.h"

#include <random>

#include "files/json.h"
#include "files/utf8.h"
#include "tests/files/scratch.h"

namespace lockstep {
namespace {

class Bpe : public InScratchFolder {
 protected:
  static constexpr const char* vocabulary =
      R"({"a":0,"s":1,"Ġ":2,"Ċ":3,"'":4,"1":5,"<":6,">":7,"Ã":8,"©":9,"aa":10,"Ġa":11,"'s":12,)"
      R"("ĠĠ":13,"ĊĊ":14,"Ã©":15,"ĠĊ":16,"Ġ'":17,"a1":18,"aaaa":19,"<|endoftext|>":20})";
  static constexpr const char* merges =
      R"("a a","Ġ a","' s","Ġ Ġ","Ċ Ċ","Ã ©","Ġ Ċ","Ġ '","a 1","aa aa")";

  static std::unique_ptr<Tokenizer> with(const std::string& added, bool add_prefix_space = false) {
    write_file("tokenizer.json", fmt::format(R"({{"added_tokens": [{}],
        "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}},
        "model": {{"vocab": {}, "merges": [{}]}}}})",
                                             added, add_prefix_space, vocabulary, merges));
    return load_tokenizer(".");
  }
};

TEST_F(Bpe, SafeCutsNeverChangeTheIds) {
  const std::vector<std::string> atoms{"a", "s", " ",   " ",   "\n",   "'",
                                       "1", "é", "<a>", "<s>", "<1 1>"};
  std::mt19937 random(0);
  for (const bool add_prefix_space : {false, true}) {
    const auto tokenizer = with(R"({"content": "<a>", "lstrip": true},
        {"content": "<s>", "rstrip": true}, {"content": "<1 1>"})",
                                add_prefix_space);
    int cuts = 0;
    for (int trial = 0; trial < 3000; ++trial) {
      std::string text;
      std::string seen;
      for (int i = 0; i < 12; ++i) {
        text += atoms[random() % atoms.size()];
        if (i == 8) seen = text;
      }
      const size_t cut = tokenizer->last_safe_cut(seen);
      cuts += cut > 0 ? 1 : 0;
      std::vector<int32_t> ids = tokenizer->encode(text.substr(0, cut));
      for (const int32_t id : tokenizer->encode(text.substr(cut))) ids.push_back(id);
      ASSERT_EQ(ids, tokenizer->encode(text)) << text << " at " << cut;
    }
    EXPECT_GT(cuts, 1000);
  }
}

TEST_F(Bpe, AnyTextComesBackWhateverTheMerges) {
  load_tokenizer("bytes")->save(".");
  const Json bytes = read_json_object("tokenizer.json");
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Json file = bytes;
    std::vector<std::string> spellings{"a", "b", "Ġ", "Ċ", "Ã", "©"};
    for (int id = 257; id < 300;) {
      // The first joins letters, so that at least one lies within a word.
      const size_t choices = id == 257 ? 2 : spellings.size();
      const std::string left = spellings[random() % choices];
      const std::string right = spellings[random() % choices];
      if (!file["model"]["vocab"].emplace(left + right, id).second) continue;
      file["model"]["merges"].push_back(fmt::format("{} {}", left, right));
      spellings.push_back(left + right);
      ++id;
    }
    write_file("tokenizer.json", json_text(file));
    const auto tokenizer = load_tokenizer(".");
    std::string text;
    for (int i = 0; i < 2000; ++i) {
      const auto rare = static_cast<char32_t>(random() % 2 * 0xe000 + random() % 0xd800);
      append_utf8(text, i % 10 == 0 ? rare : U"ab \né"[random() % 5]);
    }
    const std::vector<int32_t> ids = tokenizer->encode(text);
    ASSERT_EQ(tokenizer->decode(ids), text) << "seed " << seed;
    EXPECT_LT(ids.size(), text.size()) << "seed " << seed;
  }
}

TEST_F(Bpe, MergesAHugeWord) {
  EXPECT_TRUE(with("")->encode(std::string(400'000, 'a')) == std::vector<int32_t>(100'000, 19));
}

TEST_F(Bpe, DecodesToBytesAndSkipsUnknownIds) {
  const auto tokenizer = with(R"({"content": "<é>"})");
  EXPECT_EQ(tokenizer->decode(tokenizer->encode("a é's\n<é>")), "a é's\n<é>");
  EXPECT_EQ(tokenizer->decode(std::vector{0, -1, 999, 8}), "a\xc3");
  EXPECT_EQ(tokenizer->vocabulary_size(), 22);
  EXPECT_THAT(error_of([&] { tokenizer->encode("a\xc3"); }), HasSubstr("not valid UTF-8"));
}

TEST_F(Bpe, TheDigestFollowsTheIdsAndNotTheFiles) {
  const std::string end = R"({"content": "<|endoftext|>"})";
  const uint64_t digest = with(end)->digest();
  EXPECT_NE(with(end, true)->digest(), digest);
  EXPECT_NE(with("")->digest(), digest);

  fs::remove("tokenizer.json");
  write_file("vocab.json", vocabulary);
  write_file("merges.txt", "#version: 0.2\na a\nĠ a\n' s\nĠ Ġ\nĊ Ċ\nÃ ©\nĠ Ċ\nĠ '\na 1\naa aa\n");
  EXPECT_EQ(load_tokenizer(".")->digest(), digest);
  EXPECT_EQ(load_tokenizer(".")->end_token(), 20);
  write_file("tokenizer_config.json", R"({"eos_token": {"content": "<end>"}})");
  EXPECT_EQ(load_tokenizer(".")->end_token(), 21);
}

// Shards that exist record these.
TEST_F(Bpe, ReleasedDigestsStay) {
  EXPECT_EQ(load_tokenizer("bytes")->digest(), 15753608410680568775U);
  EXPECT_EQ(with(R"({"content": "<a>", "lstrip": true})", true)->digest(), 5900145144884570717U);
}

TEST_F(Bpe, BytesSurviveSaving) {
  const auto bytes = load_tokenizer("bytes");
  EXPECT_THAT(bytes->encode("a é<|endoftext|>"), ElementsAre(97, 32, 0xc3, 0xa9, 256));
  bytes->save(".");
  const auto saved = load_tokenizer(".");
  EXPECT_EQ(saved->digest(), bytes->digest());
  EXPECT_EQ(saved->end_token(), 256);
  EXPECT_EQ(saved->vocabulary_size(), 257);
}

}  // namespace
}  // namespace lockstep
