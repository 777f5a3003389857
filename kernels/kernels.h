#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <variant>

#include "core/tensor.h"

// Every kernel, as the struct of its arguments. A back end implements each alternative of `Kernel`
// or fails to compile.
//
// Unless a comment says otherwise:
// - tensors share one floating-point type (fp32, fp16 or bf16), and arithmetic inside is fp32;
// - any width is legal, and so are zero rows;
// - tensors are contiguous, start on 16 bytes (4 for [rows, 1]), and outputs overlap no input;
// - gradients of parameters are fp32. They are added to when `accumulate` is set; otherwise they
//   are overwritten unread, with zeros if there are no rows;
// - the same inputs give the same bits, and infinities and NaNs reach the outputs.
namespace lockstep::kernels {

// Which elements dropout keeps: those for which dropout::keeps (core/random.h) holds.
struct DropoutMask {
  float rate = 0;     // in [0, 1)
  uint32_t site = 0;  // differs between the model's uses of dropout
  Tensor row_keys;    // int32 [rows, 1], from seed, step, example and position; unread at rate 0
  // Where a rank's part of a split value begins in the whole. The column is even.
  uint32_t first_head = 0;
  uint32_t first_column = 0;

  uint32_t threshold() const { return static_cast<uint32_t>(std::floor(rate * 65536.0)); }
  bool active() const { return threshold() > 0; }
  float keep_scale() const { return 65536.0f / static_cast<float>(65536 - threshold()); }
};

// Where a parameter's gradient goes. Without a tensor nobody wants it, and it is not computed.
struct Gradient {
  Tensor tensor;
  bool accumulate = false;  // whether the tensor already holds part of the sum
};

// Sets a tensor of any type to zero.
struct Zero {
  Tensor out;
};

// out = x, between any two floating-point types. Both may be strided, at any alignment.
struct Copy {
  Tensor x;
  Tensor out;
  Tensor
      places;  // optional, int32 [x's rows, 1]: the row of `out` that each goes to, all different
};

// out = scale * x + shift, between any two floating-point types.
struct Affine {
  Tensor x;
  Tensor out;
  float scale = 1;
  float shift = 0;
};

// Weights in 4 bits, as core/nf4.h packs them.
struct Dequantize {
  Tensor packed;  // fp32 [1, blocks * nf4::words], for its bits alone
  Tensor out;     // [1, blocks * nf4::block]
};

// out [M, N] = scale * a [M, K] * b [K, N] + bias, or + keep * addend. A transposed operand is
// stored the other way round. All but `bias` may be strided, at any alignment. `out` may be fp32
// for 16-bit operands.
struct Matmul {
  Tensor a;
  Tensor b;
  Tensor bias;  // optional, [1, N], of out's type; never with an addend or a batch
  Tensor out;
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;  // `out` is its own addend
  Tensor addend;            // optional, like `out`; may be a or b
  float scale = 1;
  float keep = 1;
  int64_t batch = 1;  // each tensor is this many matrices, one below the other

  Tensor added() const { return accumulate ? out : addend; }
  int64_t depth() const { return transpose_a ? a.rows / batch : a.cols; }
  Matmul item(int64_t index) const {
    Matmul one = *this;
    one.batch = 1;
    for (Tensor* t : {&one.a, &one.b, &one.out, &one.addend}) {
      *t = t->slice_rows(t->rows / batch * index, t->rows / batch);
    }
    return one;
  }
};

// A product for each group of a's rows, with a matrix of its own: of `b` or, with transpose_a, of
// `out`. Those matrices lie one below the other. Rows past the last offset are left alone.
struct GroupedMatmul {
  Matmul all;      // only its three tensors and one transpose; with transpose_a, also `accumulate`
  Tensor offsets;  // int32 [groups + 1, 1], from 0
  std::span<const int32_t> host_offsets;  // the same, while it is launched

  int64_t groups() const { return offsets.rows - 1; }

  // Calls run(a Matmul or a Zero) for each group that has an effect.
  template <class Run>
  void for_each_group(const Run& run) const {
    for (size_t i = 0; i + 1 < host_offsets.size(); ++i) {
      Matmul one = all;
      Tensor& matrix = all.transpose_a ? one.out : one.b;
      matrix = matrix.slice_rows(matrix.rows / groups() * static_cast<int64_t>(i),
                                 matrix.rows / groups());
      for (Tensor* rows : {&one.a, all.transpose_a ? &one.b : &one.out}) {
        *rows = rows->slice_rows(host_offsets[i], host_offsets[i + 1] - host_offsets[i]);
      }
      if (one.a.rows > 0) {
        run(one);
      } else if (all.transpose_a && !all.accumulate) {
        run(Zero{matrix});
      }
    }
  }
};

// A bias's gradient: out = the sum of x's rows.
struct ColumnSum {
  Tensor x;    // [rows, width]
  Tensor out;  // fp32 [1, width]
  bool accumulate = false;
};

struct Lookup {
  Tensor table;  // [entries, width]
  Tensor ids;    // int32 [rows, 1]; a negative id stands for a row of zeros
};

// out = the sum of the lookups. The unused ones are absent and come last.
struct Embedding {
  std::array<Lookup, 3> lookups;
  Tensor out;  // [rows, width]
};

// Adds each row of grad_out to the row of grad_table that its id names.
struct EmbeddingBackward {
  Tensor grad_out;    // [rows, width]
  Tensor ids;         // int32 [rows, 1]
  Tensor order;       // int32 [rows, 1]: the row numbers, stably sorted by id. Spares atomics
  Tensor grad_table;  // fp32 [entries, width]
  bool accumulate = false;
  int64_t padding_id = -1;  // a row of the table that gets nothing
};

// out = residual + dropout(x). Without a residual it is its own derivative; at rate 0, a sum.
struct Dropout {
  Tensor x;
  Tensor residual;  // optional
  DropoutMask mask;
  Tensor out;
};

// sum = residual + dropout(x), rounded to its type; out = normalised(sum) * weight + bias.
// Beside a 16-bit `out`, `x` and `residual` each may be fp32 if `sum` is, or is absent.
struct Norm {
  Tensor x;         // [rows, width]
  Tensor residual;  // optional
  DropoutMask mask;
  Tensor weight;  // [1, width]
  Tensor bias;    // optional, [1, width]
  float epsilon = 0;
  bool centred = true;  // layer norm; if not, the mean counts as 0, which is RMS norm
  Tensor sum;           // absent when there is neither residual nor dropout
  Tensor out;
  Tensor moments;  // fp32 [rows, 2]: mean, and 1 / sqrt(variance + epsilon)
};

struct NormBackward {
  Tensor grad_out;
  Tensor grad_sum;  // optional: the gradient that `sum` got from its other readers
  Tensor sum;       // what was normalised. It alone may be fp32 beside 16-bit tensors
  Tensor moments;
  Tensor weight;
  bool centred = true;
  DropoutMask mask;
  Tensor grad_residual;  // the whole gradient of `sum`
  Tensor grad_x;         // dropout(grad_residual); present only when the mask is active
  Gradient grad_weight;
  Gradient grad_bias;
  Gradient grad_x_bias;  // of a bias in x: the sum of the rows of x's gradient
};

enum class Nonlinearity { gelu_tanh, gelu_erf, relu, silu, sigmoid, tanh };

// out = dropout(f(x)). If x is twice as wide as out, it is gated: dropout(f(left) * right).
struct Activation {
  Nonlinearity function{};
  Tensor x;
  Tensor out;
  DropoutMask mask;

  bool gated() const { return x.cols != out.cols; }
};

struct ActivationBackward {
  Nonlinearity function{};
  Tensor x;
  Tensor grad_out;
  Tensor grad_x;
  DropoutMask mask;
  Gradient grad_x_bias;  // as in NormBackward

  bool gated() const { return x.cols != grad_out.cols; }
};

// A row of out = the sines of position * frequencies, and then their cosines. As in transformers,
// the angle is rounded to fp32.
struct Sinusoids {
  Tensor positions;    // int32 [rows, 1], of either sign
  Tensor frequencies;  // fp32 [1, width / 2]
  Tensor out;          // [rows, width], of any floating-point type
  float scale = 1;     // multiplies both
};

// Rotary positions: in the part of each head that turns, element i of the first half and of the
// second turn by angle i. With weights, each head is first RMS-normalised.
struct Rotary {
  Tensor x;  // [rows, heads * head size]: the queries' heads, then the keys'. May be strided
  Tensor sinusoids;  // fp32 [rows, the part that turns]. It and the head are even, and at most 256
  int64_t query_heads = 0;
  Tensor query_weight;  // optional, [1, head size]
  Tensor key_weight;    // present with query_weight
  float epsilon = 0;
  Tensor out;  // may be strided, and may be x itself

  int64_t unturned = 0;  // elements at the end of each head

  int64_t head_size() const { return sinusoids.cols + unturned; }
  int64_t heads() const { return x.cols / head_size(); }
};

struct RotaryBackward {
  Rotary forward;  // its x is read only if there are weights, and its out never
  Tensor grads;    // out's gradient, which x's replaces. May be strided
  Gradient grad_query_weight;
  Gradient grad_key_weight;
};

// out = dropout(softmax(scale * q k^T + bias, over visible keys)) v, per sequence and head.
//
// Sequences lie end to end and may be empty. Queries align with the last keys: query i of a
// sequence stands at position p = i + keys - queries. It sees key j unless `causal` is set, j > p
// and j >= prefix. A query that sees no key gives zeros, and a log_sum_exp of -infinity.
// Dropout's row is the query, its head the query's head, and its column j.
//
// Rows past the last offset are padding: such queries see no key, and such keys no query.
struct Attention {
  Tensor q;  // [query rows, heads * head_size]; q, k and v may be strided, at any alignment
  Tensor k;  // [key rows, key_heads * head_size]; head h reads key head h / (heads / key_heads)
  Tensor v;
  Tensor query_offsets;  // int32 [sequences + 1, 1], from 0 to at most the row count
  Tensor key_offsets;
  // Optional, and only going forward. int32 [sequences, 1]: a sequence has only this many keys, and
  // the rest of its rows are room in a cache, which is not read.
  Tensor key_counts;
  int64_t longest_query = 0;  // upper bounds on the sequences' lengths
  int64_t longest_key = 0;
  int64_t head_size = 0;  // at most 256
  float scale = 1;
  bool causal = false;
  Tensor prefix;       // optional, int32 [sequences, 1]: leading keys that every query sees
  int64_t window = 0;  // if not 0, a query sees only keys with |j - p| < window. Not with a prefix
  // Optional, fp32 [1 or query rows, heads * (2 * reach + 1)]: for each head, the score's bias at
  // j - p = -reach ... reach. Greater distances use the outermost entries.
  Tensor bias;
  DropoutMask mask;
  Tensor out;          // [query rows, heads * head_size]
  Tensor log_sum_exp;  // fp32 [query rows, heads], natural logarithm

  int64_t sequences() const { return query_offsets.rows - 1; }
  int64_t heads() const { return q.cols / head_size; }
  int64_t key_heads() const { return k.cols / head_size; }
  int64_t reach() const { return bias.cols / heads() / 2; }
};

struct AttentionBackward {
  Attention forward;  // as it ran; its outputs are read
  Tensor grad_out;
  Tensor grad_q;  // overwritten, and strided like q, k and v
  Tensor grad_k;
  Tensor grad_v;
  // With a bias: fp32 [query rows, bias.cols], overwritten. ColumnSum gives a shared bias's.
  Tensor grad_bias;
};

// For each channel: out[row] = the sum over d of weight[taps - 1 - d] * x[row - d], as far back as
// the row's sequence goes.
struct CausalConvolution {
  static constexpr int most_taps = 8;

  Tensor x;          // [any, channels]
  Tensor weight;     // [channels, taps]
  Tensor positions;  // int32 [rows, 1]: each row's in its sequence. A negative one gives zeros
  Tensor places;     // optional and only going forward, like `positions`: each row's own in x
  Tensor out;        // [rows, channels]
};

struct CausalConvolutionBackward {
  CausalConvolution forward;  // its out is not read
  Tensor grad_out;
  Tensor grad_x;
  Gradient grad_weight;
};

// Gated DeltaNet's linear attention. Each head of each sequence has a memory S [key size, value
// size], which starts as zeros. With q and k scaled to the length 1, each token does
//   S *= exp(-exp(log_rate) * softplus(a + step_bias))
//   S += sigmoid(b) * k (v - S^T k)^T
//   out = S^T q / sqrt(key size).
// Rows past the last offset give zeros.
struct DeltaRule {
  static constexpr int chunk = 32;  // tokens that are taken at once, by matrix products

  Tensor qkv;        // [rows, 2 * key_heads * key_size + heads * value_size], at any alignment
  Tensor gates;      // [rows, 2 * heads]: each head's b, and then each one's a
  Tensor log_rates;  // [1, heads]
  Tensor step_biases;
  Tensor offsets;         // as in Attention
  int64_t key_heads = 0;  // head h reads key head h / (heads / key_heads)
  int64_t key_size = 0;   // both sizes are at most 256
  Tensor out;             // [rows, heads * value_size]
  // Optional, for going back: fp32 [rows / chunk, heads * key_size * value_size]. Row i gets the
  // memories before the chunk that starts in rows (i + 1) * chunk and on, unless it is a first.
  Tensor states;
  // Optional, for generating: rows like those, which a sequence leaves its memories in. It also
  // starts from them, unless its first position is 0.
  Tensor memories;
  Tensor slots;      // int32 [sequences, 1]: each one's row there
  Tensor positions;  // int32 [rows, 1]

  constexpr int64_t sequences() const { return offsets.rows - 1; }
  constexpr int64_t heads() const { return log_rates.cols; }
  constexpr int64_t value_size() const { return out.cols / heads(); }
};

struct DeltaRuleBackward {
  DeltaRule forward;  // its states are read, and its out is not
  Tensor grad_out;
  Tensor grad_qkv;
  Tensor grad_gates;
  Tensor rate_terms;  // fp32 [rows, heads]: each row's share of the gradient, for ColumnSum to add
  Tensor bias_terms;
};

// Sends each token to its likeliest experts. Of equal ones, the first is taken.
struct Route {
  static constexpr int32_t nobody = 0;  // so experts count from 1

  Tensor logits;  // fp32 [rows, experts]
  Tensor tokens;  // int32 [rows, 1]. A negative one is padding, and all its results are zeros
  bool normalises = false;  // whether a row's weights add up to 1
  Tensor probabilities;     // fp32 [rows, experts]: the softmax
  Tensor choices;           // int32 [rows, at most experts], the likeliest first
  Tensor weights;           // fp32, like `choices`: their probabilities
};

struct RouteBackward {
  Route forward;        // its outputs are read, and its inputs are not
  Tensor grad_weights;  // fp32
  // Optional, fp32 [1, experts]. Times grad_scale [1, 1], they are the gradient of every row of the
  // probabilities.
  Tensor pressures;
  Tensor grad_scale;
  Tensor grad_logits;  // of any floating-point type
};

// Lines up the choices of some neighbouring experts: by expert, and then by row.
struct SortByExpert {
  Tensor choices;     // as in Route
  int64_t first = 0;  // of the experts, from 0
  Tensor offsets;     // int32 [experts + 1, 1]: where each one's start, and the last's end
  Tensor sources;     // int32 [any, 1]: each one's row. Those past the last offset are left alone
  Tensor places;      // int32, like `choices`: the inverse, or -1 for another's choice
};

// A row of out = the weighted sum of some rows of x, in the order given.
struct Combine {
  Tensor x;
  Tensor places;   // int32 [rows, terms]; a negative one stands for zeros
  Tensor weights;  // optional, fp32 [rows, terms]
  Tensor out;      // [rows, width]
};

// Where each row of x has one place.
struct CombineBackward {
  Combine forward;  // its out is not read
  Tensor grad_out;
  Tensor grad_x;
  Tensor grad_weights;  // fp32
};

// out = x + bias, in every row.
struct AddBias {
  Tensor x;
  Tensor bias;  // [1, width]
  Tensor out;
};

// XLNet's terms for distance and segment, as a bias for Attention. For each query and head,
//   out[j - p] = scale * (by_distance[j - p] + q . (segments[1] - segments[0])),
// without the second term where j has p's type: softmax ignores what all keys share. Here p and j
// count the keys of all sequences, and a j beyond either end stands for that end. Tensors may have
// any alignment.
struct RelativeBias {
  static constexpr float hidden = -1e30f;

  Tensor by_distance;  // [rows, heads * (entries + 1)]: each head's last column is padding
  Tensor q;            // [rows, heads * head_size]
  Tensor segments;     // [2, heads * head_size]
  Tensor places;       // int32 [rows, 1]: each query's p
  Tensor types;        // int32 [keys, 1]
  int64_t heads = 0;
  int64_t reach = 0;
  bool blind = false;  // whether out is `hidden` at j = p
  float scale = 1;
  Tensor out;  // fp32 [rows, heads * entries]: j - p = -reach ... reach

  constexpr int64_t head_size() const { return q.cols / heads; }
  constexpr int64_t entries() const { return 2 * reach + 1; }
};

struct RelativeBiasBackward {
  RelativeBias forward;     // its by_distance and out are not read
  Tensor grad_out;          // fp32, and zero where out is hidden
  Tensor grad_by_distance;  // the padding gets zeros
  Tensor grad_q;
  Tensor grad_segments;  // [rows, 2 * heads * head_size]: each row's share, for ColumnSum to add
};

// A row with this label has no loss, no hit and no gradient, whatever its logits.
inline constexpr int32_t padding_label = -1;

// losses = -log softmax(logits)[label], over the first `classes` columns. The rest is padding.
struct CrossEntropy {
  Tensor logits;  // [rows, padded classes]
  Tensor labels;  // int32 [rows, 1], in [0, classes) or padding_label
  int64_t classes = 0;
  Tensor losses;  // fp32 [rows, 1]
  // Optional, fp32 [1, 1] or [rows, 1]: overwrites the logits with this times their gradient, and
  // the padding with 0. It lies on the device so that a replayed kernel sees each step's own.
  Tensor grad_scale;
  Tensor hits;  // optional, like `losses`: 1 where the label is the first greatest logit, else 0
};

// CrossEntropy for classes that are split over ranks takes two kernels. The first boils a rank's
// logits down to what the others need of them.
struct SummariseLogits {
  enum Column { greatest, exponentials, label_logit, label_leads, columns };

  Tensor logits;  // [rows, padded classes], from `first_class` on
  Tensor labels;  // int32 [rows, 1], among all classes, or padding_label
  int64_t first_class = 0;
  int64_t classes = 0;
  // fp32 [rows, columns]: the greatest logit; the sum of exp(logit - greatest); the label's logit;
  // and 1 if that is the first greatest. The last two are 0 for a label that lies elsewhere.
  Tensor summary;
};

// The second gives the whole's losses and hits, and the gradient of this rank's logits.
struct SplitCrossEntropy {
  CrossEntropy own;  // but its labels count among all classes
  int64_t first_class = 0;
  Tensor summaries;  // of all ranks in the classes' order, one below the other
};

// losses = the mean over a row's classes of a loss for each logit by itself: the cross-entropy of
// sigmoid(logit) against its target, or their squared difference.
struct PointwiseLoss {
  enum class Kind { binary_cross_entropy, squared_error };

  Tensor logits;      // [rows, padded classes]
  Tensor labels;      // int32 [rows, 1]: 0, 1 or padding_label. Without `targets`, the target
  Tensor losses;      // fp32 [rows, 1]
  Tensor grad_scale;  // as in CrossEntropy, but only [1, 1]
  Tensor targets;     // optional, fp32 [rows, classes]
  Kind kind = Kind::binary_cross_entropy;

  constexpr int64_t classes() const { return targets.cols > 0 ? targets.cols : 1; }
};

// DPO's loss for pairs of sequences, the preferred one first. With d = log p(first) - log
// p(second), margin = beta * (d - baseline), and the loss is -log sigmoid(margin).
struct PairwiseLoss {
  enum Column { difference, margin, columns };

  Tensor token_losses;  // fp32 [tokens, 1]: each one's -log p
  Tensor offsets;       // int32 [any, 1]: where each sequence's tokens start, and the last's end
  Tensor labels;        // int32 [pairs, 1]: a pair with padding_label has no sequences
  Tensor baselines;     // fp32 [pairs, 1]
  float beta = 0;
  Tensor losses;      // fp32 [pairs, 1]
  Tensor results;     // optional, fp32 [pairs, columns]
  Tensor grad_scale;  // optional, fp32 [1, 1]
  Tensor grads;       // with grad_scale: like token_losses. Rows in no sequence are left alone
};

// How a token is drawn. The default takes the likeliest.
struct Sampling {
  float temperature = 1;
  int64_t top_k = 1;  // 0 for all
  float top_p = 1;
};

// Draws each row's next token, as transformers' `generate` would. Tokens are ranked by their
// adjusted logits, and then by their ids. Of the first top_k, the fewest that hold top_p of those's
// probability are kept. The result is the first at which the row's draw of theirs is reached.
struct ChooseTokens {
  static constexpr int32_t not_finite = -1;  // the result for a row with such a logit

  Tensor logits;  // fp32 [rows, padded classes], adjusted in place
  int64_t classes = 0;
  // int32 [any, 1]: each row's tokens to penalise, and the complements (~id) of those to ban. A row
  // lists a token at most once.
  Tensor adjusted;
  Tensor adjusted_ends;  // int32 [rows, 1]: where each row's list ends
  Tensor penalties;      // fp32 [rows, 1]: divides a positive logit, and multiplies a negative one
  Sampling sampling;
  Tensor draws;   // fp32 [rows, 1], in [0, 1]
  Tensor tokens;  // int32 [rows, 1]
  // Optional, for a beam search: fp32 [rows, at most classes], and `tokens` is as wide. The logits
  // become log-probabilities before they are adjusted, and each row gets its first so many tokens.
  Tensor scores;
};

// total += the sum of scale * x, or of its squares.
struct Sum {
  Tensor x;
  float scale = 1;
  bool squares = false;
  Tensor total;  // fp64 [1, 1], on 8 bytes
};

// total = scale * x, or += with `accumulate`. Both are [1, count], and each is fp32 or fp64.
//
// With `exact_below`, each fp64 term is first rounded to the nearest multiple of `quantum`, and
// becomes infinite unless it is smaller than `exact_below`. While they stay under `exact_range`,
// sums of such terms never round: they are fixed-point numbers, and any order gives the same bits.
struct Accumulate {
  static constexpr double quantum = 0x1p-40;
  static constexpr double exact_range = 0x1p53 * quantum;

  Tensor x;
  Tensor total;
  double scale = 1;
  double exact_below = 0;  // 0 for no rounding; else x is fp32 and total is fp64
  bool accumulate = false;
};

// Adds the squares of x to total so that it does not matter how x is cut into calls or ranks.
// Each block's squares are summed in one fixed order. That sum, s, is split in two: c, the nearest
// multiple of `coarse`, goes to total[0], and s - c, rounded to a multiple of `fine`, to total[1].
// An s that is not below `limit` makes total[0] infinite.
struct ExactSquares {
  static constexpr int64_t block = 128;
  static constexpr double coarse = 0x1p-16;
  static constexpr double fine = 0x1p-44;
  static constexpr double limit = 0x1p34;

  Tensor x;      // fp32 [1, a multiple of block]
  Tensor total;  // fp64 [1, 2]
};

// Unscales, clips, updates and casts in one pass, as PyTorch's clip_grad_norm_ and AdamW would.
// It changes nothing if grad_squares is not finite, so the host need not look first.
struct AdamW {
  Tensor weights;  // fp32 [1, count], as are the next three
  Tensor grads;
  Tensor first_moment;  // both may be bf16 instead, and are then rounded at random
  Tensor second_moment;
  Tensor working;       // optional: the weights' 16-bit copy
  Tensor grad_squares;  // fp64 [1, 2], adding up to the squared norm of all unscaled gradients
  int64_t decayed = 0;  // how many leading weights decay
  float unscale = 1;
  float clip = 0;  // 0 for none; else gradients shrink by min(1, clip / (norm + 1e-6))
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  int64_t update = 1;  // counts from 1, for the bias corrections
  // Element i rounds by dropout::pair_bits(rounding, i): the first moment takes the low half.
  uint32_t rounding = 0;
};

// Muon's first stage: momentum moves toward the unscaled, clipped gradients, and direction is
// Nesterov's look ahead. If grad_squares is not finite, momentum stays and direction is zero.
struct MuonMomentum {
  Tensor grads;         // fp32 [1, count]
  Tensor momentum;      // the same
  Tensor direction;     // [1, count], of any floating-point type
  Tensor grad_squares;  // as for AdamW, as are the next two
  float unscale = 1;
  float clip = 0;
  float beta = 0;  // momentum += (1 - beta) (g - momentum); direction = g + beta (momentum - g)
};

// out = x / max(the norm of x, epsilon), row by row. For a few very long rows.
struct Normalize {
  Tensor x;
  Tensor out;  // of any floating-point type
  float epsilon = 0;
};

// Muon's last stage: weights = weights * (1 - learning_rate * weight_decay) - learning_rate * step.
// It changes nothing if grad_squares is not finite.
struct MuonStep {
  Tensor weights;       // fp32 [1, count]
  Tensor step;          // [1, count], of any floating-point type
  Tensor working;       // optional: the weights' 16-bit copy
  Tensor grad_squares;  // as for AdamW
  double learning_rate = 0;
  double weight_decay = 0;
};

using Kernel =
    std::variant<Zero, Copy, Affine, Dequantize, Matmul, GroupedMatmul, ColumnSum, Embedding,
                 EmbeddingBackward, Dropout, Norm, NormBackward, Activation, ActivationBackward,
                 Sinusoids, Rotary, RotaryBackward, Attention, AttentionBackward, CausalConvolution,
                 CausalConvolutionBackward, DeltaRule, DeltaRuleBackward, Route, RouteBackward,
                 SortByExpert, Combine, CombineBackward, AddBias, RelativeBias,
                 RelativeBiasBackward, CrossEntropy, SummariseLogits, SplitCrossEntropy,
                 PointwiseLoss, PairwiseLoss, ChooseTokens, Sum, Accumulate, ExactSquares, AdamW,
                 MuonMomentum, Normalize, MuonStep>;

}  // namespace lockstep::kernels
