#include "report/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "files/quantities.h"

#include "report/markup.h"
#include "report/plot.h"

namespace lockstep::report {
namespace {

using Runs = std::span<const History>;

constexpr size_t most_ranks_shown = 8;

Curve curve_of(const Curves& curves, const std::string& field) {
  return curves.contains(field) ? curves.at(field) : Curve{};
}

// The ranks with the highest means, which hold up the rest, and the one with the lowest.
std::vector<size_t> ranks_to_show(const std::vector<Curve>& curves) {
  std::vector<size_t> ranks(curves.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  if (ranks.size() <= most_ranks_shown) return ranks;
  std::vector<double> means(curves.size());
  for (const size_t rank : ranks) {
    for (const Point& point : curves[rank]) {
      means[rank] += point.value / static_cast<double>(curves[rank].size());
    }
  }
  std::ranges::stable_sort(ranks, std::greater{}, [&](size_t rank) { return means[rank]; });
  ranks.erase(ranks.begin() + most_ranks_shown - 1, ranks.end() - 1);
  return ranks;
}

// One run's curves differ in colour. Among several runs, each has one colour.
class Figures {
 public:
  explicit Figures(Runs runs) : runs_(runs) {}

  std::string all() const {
    std::string html = loss();
    std::set<std::string> metrics;
    for (const History& run : runs_) {
      for (const auto& [name, curve] : run.evaluations) metrics.insert(name);
    }
    metrics.erase("loss");
    for (const std::string& name : metrics) html += metric(name);
    return html + of_steps({.title = "Learning rate", .from_zero = true}, "lr") +
           of_steps({.title = "Gradient norm, before clipping", .log_base = 10}, "grad_norm") +
           loss_scale() +
           of_steps({.title = "The fullest expert's load, over the mean", .from_zero = true},
                    "expert_imbalance") +
           of_steps({.title = "Balancing loss"}, "balancing_loss") +
           of_steps({.title = "Throughput, in tokens a second", .from_zero = true},
                    "tokens_per_second") +
           of_ranks("Time per rank: seconds a step, without waiting", &History::rank_seconds, 1) +
           of_ranks("Memory per rank, in GiB", &History::rank_bytes, 0x1p30) +
           of_ranks("Power per GPU, in watts", &History::rank_watts, 1) +
           of_ranks("Clock per GPU, in MHz", &History::rank_megahertz, 1);
  }

 private:
  void add(Plot& plot, size_t run, const std::string& name, Curve points, size_t colour = 0,
           Series::Style style = Series::Style::line) const {
    if (runs_.size() == 1) return plot.series.push_back({name, std::move(points), colour, style});
    plot.series.push_back({runs_[run].name + ": " + name, std::move(points), run, style});
  }

  // Calls fill(plot, run), and marks the restarts.
  template <class Fill>
  std::string figure(Plot plot, Fill fill) const {
    for (size_t run = 0; run < runs_.size(); ++run) {
      fill(plot, run);
      Curve restarts;
      for (const History::Launch& launch : runs_[run].launches) {
        if (launch.step > 0) restarts.push_back({launch.step, 0});
      }
      add(plot, run, "restart", restarts, 7, Series::Style::verticals);
      plot.last_step = std::max(plot.last_step, runs_[run].last_step);
    }
    return draw(std::move(plot));
  }

  std::string loss() const {
    return figure({.title = "Loss"}, [&](Plot& plot, size_t run) {
      add(plot, run, "training", curve_of(runs_[run].steps, "loss"));
      add(plot, run, "validation", curve_of(runs_[run].evaluations, "loss"), 1,
          Series::Style::dotted);
    });
  }

  std::string metric(const std::string& name) const {
    const Plot empty{.title = "Validation " + name, .log_base = name == "perplexity" ? 2.0 : 0};
    return figure(empty, [&](Plot& plot, size_t run) {
      add(plot, run, name, curve_of(runs_[run].evaluations, name), 1, Series::Style::dotted);
    });
  }

  std::string of_steps(const Plot& empty, const std::string& field) const {
    return figure(empty, [&](Plot& plot, size_t run) {
      add(plot, run, field, curve_of(runs_[run].steps, field));
    });
  }

  std::string loss_scale() const {
    return figure({.title = "Loss scale", .log_base = 2}, [&](Plot& plot, size_t run) {
      const Curve& skipped = runs_[run].skipped;
      add(plot, run, "loss_scale", curve_of(runs_[run].steps, "loss_scale"));
      add(plot, run, fmt::format("{} skipped", skipped.size()), skipped, 3, Series::Style::crosses);
    });
  }

  std::string of_ranks(const char* title, std::vector<Curve> History::*curves, double unit) const {
    return figure({.title = title, .from_zero = true}, [&](Plot& plot, size_t run) {
      const std::vector<Curve>& all = runs_[run].*curves;
      size_t colour = 0;
      for (const size_t rank : ranks_to_show(all)) {
        Curve points = all[rank];
        for (Point& point : points) point.value /= unit;
        const bool is_choice = all.size() > most_ranks_shown;
        add(plot, run,
            fmt::format("rank {}{}", rank, is_choice ? fmt::format(" of {}", all.size()) : ""),
            points, colour++);
      }
    });
  }

  Runs runs_;
};

std::string coloured_name(Runs runs, size_t run) {
  return fmt::format(R"(<b class="{}">{}</b>)", colour_class(run), escaped(runs[run].name));
}

std::string overview(Runs runs) {
  std::string rows = table_row({"Run", "State", "Step", "Training loss", "Best validation loss",
                                "Skipped", "Restarts", "On"},
                               "th");
  for (size_t i = 0; i < runs.size(); ++i) {
    const History& run = runs[i];
    const Curve losses = curve_of(run.steps, "loss");
    const Curve scores = curve_of(run.evaluations, "loss");
    const auto best = std::ranges::min_element(scores, {}, &Point::value);
    // Runs of the first release recorded no launches.
    const History::Launch launch =
        run.launches.empty() ? History::Launch{0, run.last_step, ""} : run.launches.back();
    rows += table_row(
        {coloured_name(runs, i), run.state,
         fmt::format("{:.0f} of {:.0f}", run.last_step, launch.total_steps),
         losses.empty() ? "" : fmt::format("{:.4f}", losses.back().value),
         scores.empty() ? "" : fmt::format("{:.4f} at step {:.0f}", best->value, best->step),
         std::to_string(run.skipped.size()),
         std::to_string(std::max<size_t>(run.launches.size(), 1) - 1), escaped(launch.hardware)});
  }
  return "<table>\n" + rows + "</table>\n";
}

// The greater a count, the darker its cell.
std::string html_of(const ScoreTable& table) {
  const auto count_in = [](const std::string& cell) { return parse_number(cell).value_or(0); };
  double most = 1;
  for (const std::vector<std::string>& row : table.rows) {
    for (size_t i = 1; i < row.size(); ++i) most = std::max(most, count_in(row[i]));
  }
  std::vector<std::string> heading;
  std::ranges::transform(table.heading, std::back_inserter(heading), escaped);
  std::string html = table_row(heading, "th");
  for (const std::vector<std::string>& row : table.rows) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      const double shade = table.holds_counts && i > 0 ? count_in(row[i]) / most : 0;
      html += shade > 0 ? fmt::format("<td style=\"background: rgb(47 126 216 / {:.2f})\">",
                                      0.6 * std::sqrt(shade))
                        : "<td>";
      html += escaped(row[i]) + "</td>";
    }
    html += "</tr>\n";
  }
  return "<table>\n" + html + "</table>\n";
}

std::string tables(Runs runs) {
  std::string html;
  for (const History& run : runs) {
    const auto add = [&](const ScoreTable& table, double step) {
      html += fmt::format("<h2>{} <small>{}, step {:.0f}</small></h2>\n{}", escaped(table.title),
                          escaped(run.name), step, html_of(table));
    };
    for (const ScoreTable& table : run.tables) add(table, run.tables_step);
    if (run.expert_loads) add(*run.expert_loads, run.loads_step);
  }
  return html;
}

std::string failures(Runs runs) {
  std::string html;
  for (const History& run : runs) {
    if (run.failures.empty()) continue;
    html += fmt::format("<h2>Failures of {}</h2>\n<pre>{}</pre>\n", escaped(run.name),
                        escaped(run.failures));
  }
  return html;
}

// Those that any run changed from their defaults; bold where the runs differ.
std::string settings(Runs runs) {
  std::vector<std::string> heading{"Key"};
  std::vector<const History*> known;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].settings.empty()) continue;
    heading.push_back(coloured_name(runs, i));
    known.push_back(&runs[i]);
  }
  if (known.empty()) return "";
  std::string rows = table_row(heading, "th");
  for (size_t key = 0; key < known[0]->settings.size(); ++key) {
    const Setting& first = known[0]->settings[key];
    std::vector<std::string> cells{first.key};
    bool differs = false;
    for (const History* run : known) {
      cells.push_back(escaped(run->settings[key].value));
      differs = differs || run->settings[key].value != first.value;
    }
    if (differs || first.value != first.fallback) rows += table_row(cells, differs ? "th" : "td");
  }
  return "<h2>Settings</h2>\n<table>\n" + rows + "</table>\n";
}

}  // namespace

std::string page_of(Runs runs) {
  return fmt::format(
      "{}<title>{}</title>\n<h1>Lockstep report</h1>\n{}{}<main>\n{}</main>\n{}</html>\n",
      page_head, escaped(runs.front().name), overview(runs), failures(runs), Figures(runs).all(),
      tables(runs) + settings(runs));
}

}  // namespace lockstep::report
