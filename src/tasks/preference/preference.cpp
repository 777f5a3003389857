// DPO: Rafailov et al., "Direct Preference Optimization: Your Language Model is Secretly a Reward
// Model", 2023. An example is two rows: the prompt with its chosen reply, and with its rejected
// one.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "tasks/conversation_task.h"
#include "tasks/conversations.h"
#include "tasks/messages.h"
#include "tasks/packing.h"

namespace lockstep {
namespace extents {
inline constexpr Extent pairs{"pairs"};
}  // namespace extents
namespace {

using kernels::PairwiseLoss;

constexpr const char* pair_results = "the pairs' margins";
constexpr std::array margin_bounds{-4.0, -2.0, -1.0, -0.5, -0.1, 0.0, 0.1, 0.5, 1.0, 2.0, 4.0};

struct PreferenceOptions : ChatSettings {
  double beta{};

  std::vector<DeckKey> keys() {
    std::vector<DeckKey> keys =
        layout_keys(*this, {"preference.layout", "preference.start", "preference.system",
                            "preference.user", "preference.assistant", "preference.date"});
    keys.insert(keys.begin(),
                {"preference.beta", &beta, rules::positive, "0.1",
                 "The greater, the closer the model keeps to the one it starts from"});
    return keys;
  }
};

// Whether it is just a prompt and replies as texts. Whatever else it has needs a template.
bool is_plain_text(const Record& record) {
  const auto is_there = [&](const char* name) { return is_filled(record[name]); };
  return std::ranges::none_of(std::array{"prompt", "chosen", "rejected"},
                              [&](const char* name) { return holds_messages(record[name]); }) &&
         std::ranges::none_of(
             std::array{"messages", "conversations", "question", "instruction", "input", "context",
                        "history", "system", "system_prompt", "tools", "functions", "documents"},
             is_there);
}

std::string range_of_margins(size_t bin) {
  if (bin == 0) return fmt::format("up to {}", margin_bounds.front());
  if (bin == margin_bounds.size()) return fmt::format("over {}", margin_bounds.back());
  return fmt::format("{} to {}", margin_bounds.at(bin - 1), margin_bounds.at(bin));
}

class Preference final : public ConversationTask {
 public:
  explicit Preference(const TaskSetup& setup)
      : ConversationTask(setup, setup.deck.options<PreferenceOptions>()) {}

  std::vector<Format> formats() const override {
    Format format{.name = "pairs",
                  .sample = R"({"prompt": "...", "chosen": "...", "rejected": "..."})",
                  .recognises = [](const Record& record) { return record["chosen"].exists(); },
                  .convert = [this](const Record& record, Yield& yield) { convert(record, yield); },
                  .fields = {"chosen", "rejected", "question"}};
    for (const Format& of_prompts : chat_formats(false)) {
      std::ranges::copy(of_prompts.fields, std::back_inserter(format.fields));
    }
    return {format};
  }

  bool pairs_rows() const override { return true; }
  int64_t sequences_per_example() const override { return 2; }
  Extent targets() const override { return extents::pairs; }

  int64_t count_targets(const Example& example) const override {
    if (example.row_lengths.size() == 2) return 1;
    throw InputError("it must be a group of two rows: the chosen one, and the rejected one");
  }

  Example synthetic_example(const RandomTokens& random) const override {
    return {.tokens = random(2 * setup().max_length),
            .row_lengths = std::vector(2, static_cast<int32_t>(setup().max_length))};
  }

  void reserve(Sizes& capacity, Mode mode) const override {
    NextTokenTask::reserve(capacity, mode);
    capacity[extents::pairs] = (capacity[extents::boundaries] - 1) / 2;
  }

  void build(Graph& graph) const override {
    if (graph.mode() == Mode::generating) return NextTokenTask::build(graph);
    const Head head = next_words(graph);
    const Value losses =
        ops::negative_log_likelihoods(graph, "the output head", head.features, head.classifier,
                                      graph.input("labels", extents::targets));
    ops::pairwise_loss(
        graph, pair_results, losses,
        {graph.input("reply_offsets", extents::boundaries),
         graph.input("pair_labels", extents::pairs), graph.real_input("baselines", extents::pairs),
         static_cast<float>(options_.beta)},
        graph.total(loss_total));
  }

  Feed pack(std::span<const Drawn> examples) const override {
    Feed feed = NextTokenTask::pack(examples);
    const std::vector<int32_t>& scored = feed.columns["target_rows"];
    for (const int32_t boundary : feed.columns["boundaries"]) {
      feed.columns["reply_offsets"].push_back(
          static_cast<int32_t>(std::ranges::lower_bound(scored, boundary) - scored.begin()));
    }
    for (const Drawn& drawn : examples) feed.add_real("baselines", drawn.baseline);
    feed.columns["pair_labels"].resize(examples.size());
    feed.sizes[extents::pairs] = std::ssize(examples);
    return feed;
  }

  bool needs_baselines() const override { return true; }
  std::vector<float> baselines(Runner& runner) const override {
    static_assert(PairwiseLoss::difference == 0);
    return runner.scores(pair_results, 1);
  }

  std::vector<std::string> metrics() const override { return {"accuracy", "margin"}; }

  void score(const Evaluated& /*done*/, Runner& runner, Tally& tally) const override {
    const std::vector<float> results = runner.scores(pair_results, PairwiseLoss::columns);
    for (size_t i = PairwiseLoss::margin; i < results.size(); i += PairwiseLoss::columns) {
      tally["accuracy"].add(results[i] > 0 ? 1 : 0);
      tally["margin"].add(results[i]);
      const auto* bound = std::ranges::lower_bound(margin_bounds, results[i]);
      tally[range_of_margins(bound - margin_bounds.begin())].add(1);
    }
  }

  Scores conclude(const Tally& tally) const override {
    Scores scores = Task::conclude(tally);
    ScoreTable table{
        .title = "Reward margins", .heading = {"margin", "pairs"}, .holds_counts = true};
    for (size_t bin = 0; bin <= margin_bounds.size(); ++bin) {
      const std::string range = range_of_margins(bin);
      table.rows.push_back({range, fmt::format("{:.0f}", tally.of(range).sum)});
    }
    scores.tables = {table};
    return scores;
  }

  bool converses() const override { return has_template(); }
  std::vector<int32_t> stop_tokens() const override {
    return has_template() ? ConversationTask::stop_tokens() : std::vector{end_token()};
  }

 private:
  bool has_template() const {
    return options_.layout != "auto" || !tokenizer().chat_template().empty();
  }
  int32_t end_token() const { return tokenizer().token(TokenRole::eos, "task " + deck().task); }

  std::optional<Conversation> question_in(const Record& record) const override {
    if (record.is_list()) return ConversationTask::question_in(record);
    if (record.is_text() ? !has_template() : is_plain_text(record)) return {};
    if (record.is_text() || !record["chosen"].exists())
      return ConversationTask::question_in(record);
    Conversation conversation = conversation_with_reply(record, "chosen");
    drop_last_reply(conversation);
    return conversation;
  }

  ChatTokens encode(const Record& record, const char* reply) const {
    if (!is_plain_text(record)) {
      ChatTokens row = layout().encode(conversation_with_reply(record, reply));
      // As in TRL, what the template writes after the reply belongs to it.
      const auto last = std::find(row.learnt.rbegin(), row.learnt.rend(), true);
      if (last == row.learnt.rend()) record[reply].fail("it has no assistant's turn to learn");
      std::fill(row.learnt.rbegin(), last, true);
      return row;
    }
    const Field prompt = record["prompt"];
    ChatTokens row{tokenizer().encode(prompt.exists() ? prompt.text() : "")};
    if (row.ids.empty()) row.ids = tokenizer().opening_tokens();
    if (row.ids.empty()) row.ids = {end_token()};
    row.learnt.resize(row.ids.size());
    std::ranges::copy(tokenizer().encode(record[reply].text()), std::back_inserter(row.ids));
    if (row.ids.back() != end_token() || row.ids.size() == row.learnt.size())
      row.ids.push_back(end_token());
    row.learnt.resize(row.ids.size(), true);
    return row;
  }

  // Tokens that both rows begin with add the same to both likelihoods, so they are not scored.
  void convert(const Record& record, Yield& yield) const {
    std::array rows{encode(record, "chosen"), encode(record, "rejected")};
    const auto shared = std::ranges::mismatch(rows[0].ids, rows[1].ids).in1 - rows[0].ids.begin();
    if (rows[0].ids == rows[1].ids) return yield.drop("its two replies are equal");
    if (shared >= setup().max_length) {
      return yield.drop(fmt::format(
          "its two replies are equal once cut to data.max_length: they differ after {} tokens",
          shared));
    }
    Example example;
    bool is_cut = false;
    for (const auto& [ids, learnt] : rows) {
      const int64_t kept = std::min(std::ssize(ids), setup().max_length);
      is_cut |= kept < std::ssize(ids);
      for (int64_t i = 0; i < kept; ++i) {
        example.tokens.push_back(ids[i]);
        example.labels.push_back(i >= shared && learnt[i] ? ids[i] : no_label);
      }
      example.row_lengths.push_back(static_cast<int32_t>(kept));
    }
    if (NextTokenTask::count_targets(example) == 0) {
      return yield.drop("its replies start after data.max_length");
    }
    yield.add(std::move(example), is_cut);
  }

  const PreferenceOptions& options_ = deck().options<PreferenceOptions>();
};

}  // namespace

TaskKind preference_task() {
  return {.section = task_section<PreferenceOptions>("preference"),
          .make = make_task<Preference>,
          .usual_model = "llama",
          .usual_dropout = 0,  // the starting model is scored without it
          .purpose = "A language model learns, by DPO, which of two replies is preferred",
          .sample = R"(JSON lines of {"prompt": "...", "chosen": "...", "rejected": "..."})",
          .starter = {{"model.from", "HuggingFaceTB/SmolLM2-135M-Instruct"},
                      {"data.max_length", "1024"},
                      {"optimizer.lr", "5.0e-6"}}};
}

}  // namespace lockstep
