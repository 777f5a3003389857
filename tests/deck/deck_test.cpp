#include "deck/deck.h"

#include <random>

#include "deck/keys.h"
#include "tasks/tasks.h"
#include "tests/files/scratch.h"

namespace lockstep {
namespace {

using Strings = std::vector<std::string>;

constexpr const char* minimal = "task: causal_lm\nmodel: {from: gpt2}\n";

Deck deck_with(const std::string& more, const Strings& overrides = {}) {
  return parse_deck(minimal + more, "in/a.yaml", task_sections(), overrides);
}

TEST(Deck, HasTheDocumentedDefaults) {
  const Deck deck = deck_with("");
  EXPECT_EQ(deck.batch.size, 32);
  EXPECT_EQ(deck.optimizer.lr, 5e-5);
  EXPECT_EQ(deck.optimizer.betas, std::pair(0.9, 0.999));
  EXPECT_EQ(deck.optimizer.clip, 1.0);
  EXPECT_EQ(deck.model.config, "{}");
  EXPECT_EQ(deck.output, "runs/a");
  EXPECT_FALSE(deck.batch.micro_tokens || deck.train.steps || deck.memory.zero);
  EXPECT_TRUE(deck.data.shuffle && deck.data.train.empty());
}

TEST(Deck, ReadsValuesAsPeopleSpellThem) {
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"train.steps=1e5", "100000"},
      {"train.steps=10_000", "10000"},
      {"train.steps=010", "10"},
      {"train.steps='12'", "12"},
      {"train.seed=9007199254740993", "9007199254740993"},
      {"optimizer.lr=.0003", "0.0003"},
      {"optimizer.lr=1E-5", "1.0e-05"},
      {"optimizer.clip=0", "null"},
      {"optimizer.name=AdamW", "adamw"},
      {"model.tokenizer=Bytes", "\"bytes\""},
      {"data.shuffle=No", "false"},
      {"data.train=*.txt", "\"*.txt\""},
      {"data.train=[a b, 'c\"']", R"(["a b", "c\""])"},
      {"data.weights=[3, .5]", "[3, 0.5]"},
      {"data.format=Auto", "auto"},
      {"model.add_tokens=['~/a', <b>]", R"(["~/a", "<b>"])"},
      {"batch.micro_tokens=AUTO", "auto"},
      {"memory.limit=8GiB", "8589934592"},
      {"memory.limit=1.5 GB", "1500000000"},
      {"memory.limit=2g", "2147483648"},
      {"train.time_limit=90m", "5400"},
      {"train.time_limit=1h30m", "5400"},
      {"train.time_limit=01:30:05", "5405"},
      {"train.time_limit=2-00:00:01", "172801"},
      {"model.config={b: 1e3, a: [0.0, '1', x, null, True], c: 1e-5}",
       R"({"a": [0.0, "1", "x", null, true], "b": 1000, "c": 1e-05})"},
  };
  for (const auto& [argument, value] : spellings) {
    const Deck deck = deck_with("", {argument});
    const std::vector<Setting> settings = settings_of(deck);
    const std::string key = argument.substr(0, argument.find('='));
    EXPECT_EQ(std::ranges::find(settings, key, &Setting::key)->value, value) << argument;
    EXPECT_EQ(to_yaml(parse_deck(to_yaml(deck), "other.yaml", task_sections())), to_yaml(deck))
        << argument;
  }
}

TEST(Deck, OverridesMergeIntoTheFileAndKeepTheirOrigins) {
  const Deck deck = deck_with("batch:\n  size: 4\n  micro_tokens: 64\nmodel.config: {a: 1, b: 2}\n",
                              {"batch={size: 5}", "batch.size=6", "model.config.b=3"});
  EXPECT_EQ(deck.batch.size, 6);
  EXPECT_EQ(deck.batch.micro_tokens, 64);
  EXPECT_EQ(deck.model.config, R"({"a": 1, "b": 3})");
  EXPECT_EQ(deck.where("batch.size"), "command line: batch.size");
  EXPECT_EQ(deck.where("batch.micro_tokens"), "in/a.yaml: line 5: batch.micro_tokens");
  EXPECT_EQ(deck.where("model.config.a"), "in/a.yaml: line 6: model.config.a");
  EXPECT_EQ(deck.where("device"), "in/a.yaml: device");
  EXPECT_EQ(deck_with("model.config: {a: 1}\n", {"model.config={b: 2}"}).model.config,
            R"({"b": 2})");
}

TEST(Deck, NullTurnsLoraOff) {
  EXPECT_EQ(deck_with("lora: {rank: 8, alpha: 4}\n").lora.rank, 8);
  EXPECT_FALSE(deck_with("lora: {rank: 8, alpha: 4}\n", {"lora=null"}).lora.rank);
}

TEST(Deck, ExpandsHome) {
  setenv("HOME", "/home/me", 1);
  const Deck deck = deck_with("output: ~/run\n", {"data.train=[~/a, b/~/c]"});
  EXPECT_EQ(deck.output, "/home/me/run");
  EXPECT_THAT(deck.data.train, ElementsAre("/home/me/a", "b/~/c"));
}

TEST(Deck, FollowsAliasesAndDocumentMarks) {
  const Deck deck = deck_with("data: {train: &files [a, b], valid: *files}\nlora:\n...\n---\n");
  EXPECT_THAT(deck.data.valid, ElementsAre("a", "b"));
}

TEST(Deck, NamesTheLineAndTheCause) {
  std::string bomb = "x0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]";
  for (int i = 1; i < 12; ++i) {
    bomb += fmt::format(", x{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}, *a{1}, *a{1}]", i, i - 1);
  }
  const std::vector<std::pair<std::string, std::string>> faults{
      {"batch:\n  sise: 4", "line 4: unknown key 'batch.sise'; the nearest is 'batch.size'"},
      {"optimiser: {lr: 1}", "line 3: unknown key 'optimiser'; the nearest is 'optimizer'"},
      {"lr: 1", "the nearest is 'optimizer.lr'"},
      {"train: {warmup: 1}", "the nearest is 'schedule.warmup_steps'"},
      {"train: {batch_size: 1}", "the nearest is 'batch.size'"},
      {"batch:\n  size: 4\n  size: 8",
       "line 5: the key 'size' is repeated (first at in/a.yaml: li"},
      {"batch: {size: 4}\nbatch.size: 8", "line 4: the key 'batch.size' is repeated"},
      {"batch: {size:4}", "with a space after the colon"},
      {"batch:\n  size:4", "with a space after the colon"},
      {"batch: {size: 0}", "line 3: batch.size: expected a whole number, at least 1"},
      {"batch: {size: 2.5}", "but found '2.5'"},
      {"batch: {size: 1e30}", "but found '1e30'"},
      {"batch: {size: }", "but found nothing"},
      {"batch: 4", "line 3: batch: expected keys such as batch.size"},
      {"optimizer: {lr: .nan}", "but found '.nan'"},
      {"optimizer: {lr: inf}", "but found 'inf'"},
      {"optimizer: {betas: [0.9, 1]}", "a list of two numbers, at least 0 and below 1"},
      {"optimizer: {name: lamb}", "optimizer.name: 'lamb' is not implemented"},
      {"lora: {alpha: 16}", "line 3: lora.alpha: it needs lora.rank"},
      {"optimizer: {momentum: 0.5}", "line 3: optimizer.momentum: it is Muon's"},
      {"lora: {}", "line 3: lora: it needs a rank"},
      {"masked_lm: {rate: 0.2}", "line 3: masked_lm.rate: it is for task masked_lm"},
      {"data: {weights: [1, 0]}", "expected a list of numbers, above 0"},
      {"device: gpu", "expected auto, cpu or cuda, but found 'gpu'"},
      {"train: {time_limit: 1:30}", "expected a time"},
      {"memory: {limit: 8 bananas}", "expected a size"},
      {"data: {train: [[a]]}", "expected a path or a list of paths"},
      {"loss_scale: {initial: 2, min: 4}", "loss_scale.initial: 2 is below loss_scale.min"},
      {"batch:\u00a0\n  size: 4", "line 3: has a no-break space"},
      {"batch:\n\tsize: 4", "line 4: indented with a tab"},
      {"output: \"a\ndevice: cpu", "line 3: the quote is not closed"},
      {"output: 'a\ndevice: 'cpu'", "line 3: the quote is not closed"},
      {"---\ndevice: cpu", "line 4: a second YAML document"},
      {"batch: {<<: {size: 4}}", "line 3: merging with << is not supported"},
      {"output: !env HOME", "the tag '!env' is not supported"},
      {"data: &a {train: *a}", "line 3: an alias inside itself"},
      {"model.config: {" + bomb + "}", "too large"},
      {"output: " + std::string(500, '['), "nested too deeply"},
      {"batch: {size: 4", "not valid YAML"},
  };
  for (const auto& fault : faults) {
    EXPECT_THAT(error_of([&] { deck_with(fault.first + "\n"); }), HasSubstr(fault.second));
  }
  EXPECT_THAT(error_of([] { deck_with("", {"task=poems"}); }),
              HasSubstr("command line: task: 'poems' is not implemented"));
  EXPECT_THAT(error_of([] { deck_with("", {"batch.size"}); }), HasSubstr("expected key=value"));
  EXPECT_THAT(error_of([] { deck_with("", {"model.from=null"}); }), HasSubstr("from: missing"));
  EXPECT_THAT(error_of([] { parse_deck("model: {from: a}", "a", task_sections()); }),
              HasSubstr("task: missing"));
  EXPECT_EQ(error_of([] { parse_deck("# nothing\n", "a", task_sections()); }),
            "a: the deck is empty");
}

TEST(Deck, DamageGivesOnlyInputErrors) {
  const std::string whole = std::string(minimal) + "data:\n  train: [\"a\", 'b']\n  shuffle: no\n";
  const std::string_view marks = ",:-[]{}&*!|>?'\"#%\\\n\t .";
  std::mt19937 random(0);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = whole;
    for (int i = 0; i <= trial % 3; ++i)
      text[random() % text.size()] = marks[random() % marks.size()];
    refused += error_of([&] { parse_deck(text, "a", task_sections()); }).starts_with("a: ") ? 1 : 0;
  }
  EXPECT_GT(refused, 1000);
}

TEST(Deck, KnowsWhatDefinesARun) {
  std::set<std::string> defining;
  for (const Setting& setting : settings_of(deck_with(""))) {
    if (setting.defines_run) defining.insert(setting.key);
  }
  for (const char* key : {"task", "model.config", "data.train", "batch.size", "optimizer.lr",
                          "train.seed", "lora.rank", "dialogue.history"}) {
    EXPECT_TRUE(defining.contains(key)) << key;
  }
  for (const char* key : {"batch.micro_tokens", "train.steps", "memory.zero", "device"}) {
    EXPECT_FALSE(defining.contains(key)) << key;
  }
}

TEST(Deck, TheReferenceListsEveryKey) {
  Deck deck{.tasks = task_sections()};
  std::string table = "| Key | Default | Value | Meaning |\n|---|---|---|---|\n";
  for (const DeckKey& key : deck_keys(deck)) {
    table += fmt::format("| `{}`{} | {} | {} | {} |\n", key.name,
                         defines_run(deck, key.name) ? " ●" : "",
                         key.fallback.empty() ? "required" : fmt::format("`{}`", key.fallback),
                         describe(key), key.meaning);
  }
  const std::string page = read_file(LOCKSTEP_FIXTURES "/../../docs/decks.md");
  EXPECT_TRUE(page.find(table + "\n") != std::string::npos) << "docs/decks.md needs:\n" << table;
}

}  // namespace
}  // namespace lockstep
