#include "dispatch/distributed/collectives.h"

#include <ATen/core/functional.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <numeric>

namespace fake_tensor::dispatch::collectives {
namespace {

using Op = c10d::ReduceOp;
using Piece = c10::function_ref<Tensor(const Part&)>;

int64_t size_of(const Channel& channel) { return std::ssize(channel.members); }

std::vector<int64_t> lengths(const Tensors& list) {
  return c10::fmap(list, [](const Tensor& each) { return each.numel(); });
}

Tensor joined(const Tensors& list) { return list.size() == 1 ? list[0] : at::cat(list); }

// Of one rank's share, or of all where they differ.
std::string describe_shares(const Tensor& own, const Tensors& list) {
  const std::vector<int64_t> all = lengths(list);
  const bool is_even = std::ranges::adjacent_find(all, std::not_equal_to()) == all.end();
  return is_even ? describe_size(own) : c10::str(c10::IntArrayRef(all), " ", own.scalar_type());
}

std::string rooted(std::string_view word, std::optional<int> root, const Channel& channel) {
  if (!root) return "";
  TORCH_CHECK_VALUE(*root >= 0 && *root < size_of(channel), "invalid root rank: ", *root);
  return c10::str(" ", word, " rank ", channel.members[*root]);
}

std::string named(const Op& op) {
  constexpr std::array kNames{"SUM",  "AVG", "PRODUCT", "MIN",       "MAX",
                              "BAND", "BOR", "BXOR",    "PREMUL_SUM"};
  return c10::str(" (", kNames.at(op.op_), ") of ");
}

// This rank's share of a list that a rank has joined.
Tensor share_of(const Part& part, const Channel& channel) {
  if (part.splits.empty()) {
    const int64_t length = part.values.numel() / size_of(channel);
    return part.values.narrow(0, channel.rank * length, length);
  }
  const auto own = part.splits.begin() + channel.rank;
  return part.values.narrow(0, std::accumulate(part.splits.begin(), own, int64_t{0}), *own);
}

Part part_of(const Tensors& list) {
  return {joined(list), list.size() == 1 ? std::vector<int64_t>() : lengths(list)};
}

Tensor scaled(const Tensor& values, const Op& op) {
  if (op.op_ != Op::PREMUL_SUM) return values;
  const auto& factor = dynamic_cast<c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  return factor.tensor_factor.defined() ? values.mul(factor.tensor_factor.reshape({}))
                                        : values.mul(factor.double_factor);
}

Tensor combined(const Tensor& one, const Tensor& other, const Op& op) {
  switch (op.op_) {
    case Op::PRODUCT:
      return one.mul(other);
    case Op::MIN:
      return one.minimum(other);
    case Op::MAX:
      return one.maximum(other);
    case Op::BAND:
      return one.bitwise_and(other);
    case Op::BOR:
      return one.bitwise_or(other);
    case Op::BXOR:
      return one.bitwise_xor(other);
    default:
      return one.add(other);
  }
}

Tensor reduced(const Parts& parts, int64_t size, const Op& op, Piece piece) {
  const auto widened = [&](const Part& part) {
    const Tensor values = piece(part);
    return c10::isFloat8Type(values.scalar_type()) ? values.to(c10::kFloat) : values;
  };
  Tensor total;
  const auto add = [&](const Tensor& values) {
    total = total.defined() ? combined(total, values, op) : values;
  };
  for (const auto& [rank, part] : parts) add(widened(part));
  // Doubling takes care of thousands of ranks that do not run in a few steps.
  Tensor many = widened(parts.begin()->second);
  for (int64_t absent = size - std::ssize(parts); absent > 0; absent /= 2) {
    if (absent % 2 == 1) add(many);
    if (absent > 1) many = combined(many, many, op);
  }
  if (op.op_ != Op::AVG) return total;
  return total.is_floating_point() ? total.div(size) : total.div(size, "trunc");
}

// Gives each rank's piece its place in the outputs. One of a wrong size is the caller's to refuse.
void place(const Tensors& outputs, const Parts& parts, int64_t size, Piece piece) {
  Tensors pieces;
  for (int rank = 0; rank < size;) {
    const Tensor values = piece(parts.of(rank));
    const auto next = parts.lower_bound(rank);
    const int64_t alike =
        outputs.size() > 1
            ? 1
            : std::max<int64_t>((next == parts.end() ? size : next->first) - rank, 1);
    pieces.push_back(alike == 1 ? values : values.repeat({alike}));
    rank += static_cast<int>(alike);
  }
  if (outputs.size() == 1) pieces = {joined(pieces)};
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    output.copy_(pieces[index].numel() == output.numel() ? pieces[index]
                                                         : output.new_empty(output.sizes()));
  }
}

}  // namespace

void broadcast(Channel& channel, const Tensor& values, int root) {
  const std::string what = "broadcast of " + describe_size(values) + rooted("from", root, channel);
  const Parts parts =
      channel.exchange({what, values, root}, {root == channel.rank ? values : Tensor()});
  if (root != channel.rank && parts.contains(root)) values.copy_(parts.at(root).values);
}

void reduce(Channel& channel, const Tensor& values, const Op& op, std::optional<int> root) {
  const std::string what = (root ? "reduce" : "all_reduce") + named(op) + describe_size(values) +
                           rooted("to", root, channel);
  const Parts parts = channel.exchange({what, values}, {scaled(values, op)});
  if (root.value_or(channel.rank) != channel.rank) return;
  const Tensor total =
      reduced(parts, size_of(channel), op, [](const Part& part) { return part.values; });
  if (!total.is_same(values)) values.copy_(total);
}

void barrier(Channel& channel, c10::Device device) {
  channel.exchange({"barrier", at::empty({0}, device)}, {});
}

void gather(Channel& channel, const Tensors& outputs, const Tensor& input,
            std::optional<int> root) {
  const std::string what = (root ? "gather of " : "all_gather of ") +
                           describe_shares(input, outputs) + rooted("to", root, channel);
  const Parts parts = channel.exchange({what, input}, {input});
  // The input is often a slice of the output.
  const auto whole = [&](const Part& part) {
    return part.values.is_same(input) ? input.clone() : part.values;
  };
  if (!outputs.empty()) place(outputs, parts, size_of(channel), whole);
}

void scatter(Channel& channel, const Tensor& output, const Tensors& inputs, int root) {
  const std::string what = "scatter of " + describe_size(output) + rooted("from", root, channel);
  const Part own = root == channel.rank ? part_of(inputs) : Part();
  const Parts parts = channel.exchange({what, output, root}, own);
  if (root == channel.rank || parts.contains(root))
    output.copy_(share_of(root == channel.rank ? own : parts.at(root), channel));
}

void reduce_scatter(Channel& channel, const Tensor& output, const Tensors& inputs, const Op& op) {
  Part own = part_of(inputs);
  own.values = scaled(own.values, op);
  const Parts parts = channel.exchange(
      {"reduce_scatter" + named(op) + describe_shares(output, inputs), output}, own);
  output.copy_(reduced(parts, size_of(channel), op,
                       [&](const Part& part) { return share_of(part, channel); }));
}

void all_to_all(Channel& channel, const Tensors& outputs, const Tensors& inputs) {
  const Parts parts =
      channel.exchange({c10::str("all_to_all of ", inputs[0].scalar_type()), inputs[0]},
                       {joined(inputs).clone(), part_of(inputs).splits});
  for (const auto& [rank, part] : parts) {
    const int64_t sent = share_of(part, channel).numel();
    const int64_t expected =
        outputs.size() == 1 ? outputs[0].numel() / size_of(channel) : outputs[rank].numel();
    // Sizes that were assumed, or that came from ranks which do not run, prove nothing.
    if (sent == expected || !channel.job->all_run() || !channel.job->mode->assumptions.empty())
      continue;
    channel.job->hang(c10::str("two ranks differ about an all_to_all:\n  rank ",
                               channel.members[rank], " sends ", sent, " elements", part.line,
                               "\n  rank ", channel.job->rank, " expects ", expected,
                               at_user_line()));
  }
  place(outputs, parts, size_of(channel),
        [&](const Part& part) { return share_of(part, channel); });
}

}  // namespace fake_tensor::dispatch::collectives
