#include "dispatch/values/skipped_draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorGeometry.h>

#include <bitset>

#include "dispatch/core/plan.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/run_recipe.h"

namespace fake_tensor::dispatch {
namespace {

// Fewer normal numbers come in pairs, of which the generator may keep one for the next draw.
constexpr int64_t kFewestSkipped = 16;
// The kernels work in blocks that divide this.
constexpr int64_t kPeriod = 64;

// The Mersenne Twister's state is 624 words, of which this many bits count.
constexpr int kStateWords = at::MERSENNE_STATE_N;
constexpr int kDegree = 19937;
// Up to here, to step is quicker than to jump.
constexpr uint64_t kMostStepped = uint64_t{1} << 23;

using Polynomial = std::bitset<2 * kDegree + 2>;  // over GF(2)

const Geometry& drawn_tensor(const Recipe& draw) {
  return draw.plan->writes ? draw.inputs[0].geometry : draw.outputs[0].geometry;
}

// The words of state that follow each other from this engine's block on.
std::vector<uint32_t> state_sequence(at::mt19937 engine, size_t length) {
  std::vector<uint32_t> words;
  while (words.size() < length) {
    const auto block = engine.data().state_;
    words.insert(words.end(), block.begin(), block.end());
    for (int step = 0; step < kStateWords; ++step) engine();
  }
  return words;
}

// The distances d for which the words at n - d add up to zero, by Berlekamp and Massey's method.
std::vector<int> find_recurrence() {
  const std::vector<uint32_t> words = state_sequence(at::mt19937(), 2 * kDegree + 1);
  Polynomial current = 1;
  Polynomial earlier = 1;
  Polynomial latest_bits;
  int length = 0;
  for (int count = 0; count < 2 * kDegree; ++count) {
    (latest_bits <<= 1)[0] = (words[count + 1] & 1) != 0;
    earlier <<= 1;
    if ((current & latest_bits).count() % 2 == 0) continue;
    current ^= earlier;
    if (2 * length > count) continue;
    earlier ^= current;
    length = count + 1 - length;
  }
  std::vector<int> distances;
  for (int distance = 0; distance <= kDegree; ++distance) {
    if (current[distance]) distances.push_back(distance);
  }
  return distances;
}

// x to this power, modulo the recurrence. Its terms say which early words add up to a late one.
Polynomial power_of_x(uint64_t exponent) {
  static const std::vector<int> distances = find_recurrence();
  Polynomial power = 1;
  for (int bit = std::bit_width(exponent) - 1; bit >= 0; --bit) {
    Polynomial next;
    for (size_t term = 0; term < kDegree; ++term) {
      next[2 * term + ((exponent >> bit) & 1)] = power[term];
    }
    for (int term = 2 * kDegree; term >= kDegree; --term) {
      if (!next[term]) continue;
      for (const int distance : distances) next[term - distance].flip();
    }
    power = next;
  }
  return power;
}

void discard(const at::Generator& generator, uint64_t count) {
  auto* cpu = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  if (count > kMostStepped) {
    // The first word has bits that do not count, so the sums start from the second.
    const Polynomial terms = power_of_x(count - count % kStateWords - 1);
    const std::vector<uint32_t> words = state_sequence(engine, kDegree + kStateWords + 1);
    at::mt19937_data_pod data = engine.data();
    data.state_ = {};
    for (int term = 0; term < kDegree; ++term) {
      if (!terms[term]) continue;
      for (int word = 0; word < kStateWords; ++word) data.state_[word] ^= words[1 + term + word];
    }
    engine.set_data(data);
    count %= kStateWords;
  }
  for (; count > 0; --count) engine();
  cpu->set_engine(engine);
}

// The real kernel is asked, on so few elements that it stays within the generator's first block.
uint64_t words_for(const Recipe& draw, int64_t elements) {
  const at::Generator generator = at::detail::createCPUGenerator();
  const ComputingForReal for_real;
  run_for_elements(draw, elements, {}, generator);
  return generator.get<at::CPUGeneratorImpl>()->engine().data().next_;
}

uint64_t words_drawn(const Recipe& draw) {
  const int64_t elements = drawn_tensor(draw).numel();
  if (elements < 2 * kPeriod) return words_for(draw, elements);
  const int64_t few = kPeriod + elements % kPeriod;
  const uint64_t words = words_for(draw, few);
  return words + (elements - few) / kPeriod * (words_for(draw, few + kPeriod) - words);
}

}  // namespace

bool can_skip(const Recipe& draw) {
  if (!draw.plan->traits.draws_evenly || !draw.plan->signature.outs.empty() ||
      std::ranges::any_of(draw.inputs, &Recipe::Input::read)) {
    return false;
  }
  const Geometry& drawn = drawn_tensor(draw);
  return drawn.numel() >= kFewestSkipped &&
         at::geometry_is_contiguous(drawn.sizes, drawn.strides) &&
         !c10::isComplexType(drawn.dtype.toScalarType());
}

void skip(const Recipe& draw, const at::Generator& generator) {
  discard(generator, words_drawn(draw));
}

const std::shared_ptr<Recipe>& last_unskipped(const std::shared_ptr<Recipe>& draw) {
  const std::shared_ptr<Recipe>* last = &draw;
  while (!(*last)->draw.generator_after && (*last)->draw.previous != nullptr && can_skip(**last)) {
    last = &(*last)->draw.previous;
  }
  return *last;
}

std::optional<at::Generator> skip_to_end_of(const std::shared_ptr<Recipe>& draw) {
  const Recipe* start = last_unskipped(draw).get();
  if (start == draw.get() || !start->draw.generator_after) return start->draw.generator_after;
  uint64_t words = 0;
  for (const Recipe* one = draw.get(); one != start; one = one->draw.previous.get()) {
    words += words_drawn(*one);
  }
  const at::Generator generator = start->draw.generator_after->clone();
  discard(generator, words);
  return draw->draw.generator_after = generator;
}

}  // namespace fake_tensor::dispatch
