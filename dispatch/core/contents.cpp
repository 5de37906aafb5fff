#include "dispatch/core/contents.h"

#include "dispatch/core/plan.h"

namespace fake_tensor::dispatch {
namespace {

Problem root_of(const std::string& op, Unknown::Reason reason) {
  using enum Unknown::Reason;
  const std::string load = spelled("torch::load", "load_state_dict");
  const std::string limit = spelled("Options::known_value_limit", "known_value_limit");
  switch (reason) {
    case kUninitialized:
      return {op + " left it uninitialized",
              "Fill all of it first, or load real weights into it (" + load + ")."};
    case kRandom:
      return {"it comes from " + op + ", and random draws are known only on the CPU",
              "Make it on the CPU and move it, load real weights into it (" + load +
                  "), or give the mode " + spelled("CudaDraws::kCpu", "cuda_draws=\"cpu\"") + "."};
    case kTooLarge:
      return {op + " worked on a tensor with more elements than known_value_limit",
              "Raise " + limit + "."};
    case kTooLong:
      return {
          "at " + op + " the computation behind it became too long to follow",
          "Raise " + limit + ", or do that work on real tensors, under " + suspend_name() + "."};
    case kNotComputed:
      return {op + " could not be computed from its inputs",
              "Read each input to find the one that is not wholly known."};
    case kOpaque:
      return {"it comes from " + op + ", of which the mode knows only the shapes",
              "Values pass through an operator that has a CPU kernel, takes only tensors and plain "
              "values, and talks to no other rank."};
    case kSymbolic:
      return {op + " worked on symbolic sizes", "Read it outside the traced code."};
    case kCudaGraph:
      return {"it comes from " + op + " in a CUDA graph, whose replays are not computed",
              "Run that code without capturing it."};
    case kCompiledKernel:
      return {"a compiled kernel, Triton's or Inductor's, wrote it, and those are not run",
              "Run that code on PyTorch's own operators, as torch.compiler.set_stance("
              "\"force_eager\") does."};
    case kSparseProduct:
      return {"it comes from " + op +
                  " on a sparse tensor, which is computed only for small known values",
              std::string("Do that work on real tensors, under ") + suspend_name() + "."};
    case kPlaceholder:
      break;
  }
  return {"it is a placeholder that never had data", "Load real weights into it (" + load + ")."};
}

}  // namespace

Problem Unknown::explain() const {
  if (reason == Reason::kOpaque && origin != nullptr && origin->talks_to_ranks) {
    return {origin->name + " got it from another rank, which does not run or did not know it"};
  }
  Problem problem = root_of(origin != nullptr ? origin->name : "its allocation", reason);
  if (writer == nullptr || writer == origin) return problem;
  problem.cause = writer->name + " wrote an unknown value over it (" + problem.cause + ")";
  problem.advice += " If it was moved from a real tensor, restore(module) puts that back.";
  return problem;
}

}  // namespace fake_tensor::dispatch
