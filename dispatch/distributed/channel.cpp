#include "dispatch/distributed/channel.h"

#include <ATen/ops/cat.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "dispatch/core/observer.h"
#include "dispatch/device/machine.h"
#include "dispatch/values/evaluate.h"
#include "dispatch/values/recipe.h"

namespace fake_tensor::dispatch {
namespace {

using Message = nlohmann::json;

// A loss or a flag is worth any work within the bounds on values.
constexpr int64_t kAlwaysSent = 16;

// As a pickled object is, of any size.
bool is_only_copied(const at::Tensor& values) {
  const std::shared_ptr<Recipe> recipe =
      is_fake(values) ? fake_storage(values)->contents().recipe : nullptr;
  return recipe != nullptr && !values.is_floating_point() && recipe->cost.work == 0 &&
         recipe->draw.pending_drawn_elements == 0;
}

// The real bytes of a tensor, or an undefined one if they do not travel.
at::Tensor bytes_to_send(const at::Tensor& values) {
  if (!values.defined()) return values;
  if (is_fake(values) && values.numel() > kAlwaysSent && !is_only_copied(values) &&
      !is_cheap_to_read(values))
    return {};
  const Reading reading = read(values);
  const ComputingForReal for_real;
  return reading ? reading.tensor.contiguous().view(c10::kByte) : at::Tensor();
}

void put_bytes(Message& message, const at::Tensor& bytes) {
  const auto* start = bytes.const_data_ptr<uint8_t>();
  message["bytes"] = Message::binary({start, start + bytes.numel()});
}

at::Tensor new_bytes(size_t count) {
  const ComputingForReal for_real;
  return at::empty({static_cast<int64_t>(count)}, c10::kByte);
}

at::Tensor bytes_in(const Message& message) {
  if (!message.contains("bytes")) return {};
  const auto& stored = message["bytes"].get_binary();
  at::Tensor bytes = new_bytes(stored.size());
  std::ranges::copy(stored, bytes.mutable_data_ptr<uint8_t>());
  return bytes;
}

// Where neither rank knows its values, this one's assumed values stand for the other's too.
at::Tensor arrival(const at::Tensor& bytes, int64_t elements, const at::Tensor& like,
                   const at::Tensor& own) {
  if (elements == 0) return like.new_empty({0});
  if (bytes.defined()) return bytes.view(like.scalar_type()).to(like.device());
  Unknown unknown;
  if (own.defined() && own.numel() == elements && is_fake(own) &&
      fake_storage(own)->is_unknown(unknown))
    return own;
  at::Tensor values = like.new_empty({elements});
  if (is_fake(values)) {
    fake_storage(values)->set_contents(
        {.unknown = {&Caller::innermost()->plan, nullptr, Unknown::Reason::kOpaque}});
  }
  return values;
}

Message new_message(const std::string& what, const Clock::Collective* timing) {
  return {
      {"what", what}, {"line", at_user_line()}, {"time", timing != nullptr ? timing->start : 0}};
}

void note_arrival(Clock::Collective* timing, const Message& message) {
  if (timing != nullptr)
    timing->others_ready = std::max<double>(timing->others_ready, message["time"]);
}

std::string doing(const Message& message) {
  return message["what"].get<std::string>() + message["line"].get<std::string>();
}

// Two ranks with the same text have the same GPU.
std::string gpu_of(const at::Tensor& tensor) {
  const auto variable = [](const char* name) { return c10::utils::get_env(name).value_or(""); };
  return c10::str(variable("GROUP_RANK"), " ", variable("CUDA_VISIBLE_DEVICES"), " ",
                  tensor.device());
}

}  // namespace

at::Tensor with_known_padding(const at::Tensor& values) {
  if (values.scalar_type() != c10::kByte || !is_only_copied(values) || read(values)) return values;
  int64_t known = 0;
  for (int64_t unknown = values.numel(); unknown - known > 1;) {
    const int64_t middle = std::midpoint(known, unknown);
    (read(values.narrow(0, 0, middle)) ? known : unknown) = middle;
  }
  if (known == 0) return values;
  return at::cat({values.narrow(0, 0, known), values.new_zeros({values.numel() - known})});
}

std::string describe_size(const at::Tensor& tensor) {
  return c10::str(tensor.numel(), " ", tensor.scalar_type());
}

Channel::Channel(std::shared_ptr<Job> its_job, std::string its_name, std::vector<int> its_members)
    : job(std::move(its_job)),
      name(std::move(its_name)),
      members(std::move(its_members)),
      rank(static_cast<int>(std::ranges::find(members, job->rank) - members.begin())) {
  if (!job->all_run()) return;
  participants_.resize(members.size());
  std::iota(participants_.begin(), participants_.end(), 0);
}

// The first rank to arrive decides who takes part. One that was started later then sees what the
// others saw. An object's bytes must come from the same ranks as its size did just before.
const std::vector<int>& Channel::participants(const std::string& call,
                                              const Collective& collective) {
  if (job->all_run()) return participants_;
  const bool needs_root = collective.root && !collective.like.is_floating_point();
  if (needs_root) job->launcher.start(members.at(*collective.root));
  if (collective.like.scalar_type() != c10::kByte || participants_.empty() || needs_root) {
    participants_.clear();
    for (const int running : job->launcher.running()) {
      const auto found = std::ranges::find(members, running);
      if (found != members.end())
        participants_.push_back(static_cast<int>(found - members.begin()));
    }
  }
  const std::vector<uint8_t> decided =
      job->store->compareSet(call, {}, Message::to_msgpack(participants_));
  return participants_ = Message::from_msgpack(decided).get<std::vector<int>>();
}

Parts Channel::exchange(const Collective& collective, Part own) {
  const int64_t number = calls_++;
  const auto key_for = [&](int64_t call, int sender) {
    return c10::str(name, "/", call, "/", sender);
  };
  if (members.size() == 1) return {{{0, std::move(own)}}};
  const std::vector<int>& senders = participants(c10::str(name, "/", number), collective);
  const at::Tensor bytes = bytes_to_send(own.values);
  Message mine = new_message(collective.what, timing.get());
  mine["splits"] = own.splits;
  const bool has_own_gpu = needs_own_gpus && collective.like.numel() > 0;
  mine["gpu"] = has_own_gpu ? gpu_of(collective.like) : "";
  if (own.values.defined()) mine["elements"] = own.values.numel();
  if (bytes.defined() && bytes.numel() > kSmallBytes && job->all_run() && job->launcher.new_gloo) {
    mine["by gloo"] = bytes.numel();
  } else if (bytes.defined()) {
    put_bytes(mine, bytes);
  }
  job->store->set(key_for(number, rank), Message::to_msgpack(mine));

  std::map<int, Message> messages;
  for (const int sender : senders) {
    if (sender == rank) {
      messages[rank] = mine;
      continue;
    }
    if (!job->wait_for(key_for(number, sender), members[sender], name, doing(mine))) continue;
    const Message& theirs = messages[sender] =
        Message::from_msgpack(job->store->get(key_for(number, sender)));
    if (theirs["what"] != mine["what"]) {
      job->hang(c10::str("the ranks of a group make different calls:\n  rank ", job->rank,
                         " calls ", doing(mine), "\n  rank ", members[sender], " calls ",
                         doing(theirs)));
    }
    TORCH_CHECK_WITH(DistBackendError, !has_own_gpu || theirs["gpu"] != mine["gpu"],
                     "Duplicate GPU detected: rank ", job->rank, " and rank ", members[sender],
                     " are both on ", collective.like.device(),
                     ". Call torch.cuda.set_device with the local rank.");
  }
  // Every rank has sent this message, and so has read all of the last ones.
  if (job->all_run() && number > 0 && messages.size() == members.size())
    job->store->deleteKey(key_for(number - 1, rank));

  Parts parts;
  for (const auto& [sender, message] : messages) {
    at::Tensor arrived = sender == rank ? bytes : bytes_in(message);
    if (message.contains("by gloo") && messages.size() == members.size()) {
      if (!gloo_) {
        const StorePtr own_keys =
            c10::make_intrusive<c10d::PrefixStore>(name + "/gloo", job->store);
        gloo_ = job->launcher.new_gloo(own_keys, rank, static_cast<int>(members.size()));
      }
      std::vector<at::Tensor> buffer{sender == rank ? bytes : new_bytes(message["by gloo"])};
      const ComputingForReal for_real;
      gloo_->broadcast(buffer, {.rootRank = sender})->wait();
      arrived = buffer[0];
    }
    Part& part = parts[sender] =
        sender == rank ? own : Part{{}, message["splits"], message["line"]};
    if (sender != rank && message.contains("elements")) {
      part.values = arrival(arrived, message["elements"], collective.like, own.values);
    }
    note_arrival(timing.get(), message);
  }
  if (parts.empty()) parts[rank] = std::move(own);
  return parts;
}

std::string Channel::next_key(int sender, int receiver, int tag, bool is_sender) {
  return c10::str(name, "/", sender, ">", receiver, "/", tag, "/",
                  transfers_[{sender, receiver, tag, is_sender}]++);
}

Channel::Transfer Channel::send(const at::Tensor& values, int receiver, int tag) {
  const std::string key = next_key(rank, receiver, tag, /*is_sender=*/true);
  const int other = members.at(receiver);
  Message message = new_message("send of " + describe_size(values), timing.get());
  const std::string activity = doing(message);
  message["size"] = describe_size(values);
  if (const at::Tensor bytes = bytes_to_send(values); bytes.defined()) put_bytes(message, bytes);
  job->store->set(key, Message::to_msgpack(message));
  const bool waits = static_cast<int64_t>(values.nbytes()) > buffered_bytes && job->runs(other);
  const std::string ready = key + "/ready";
  return {[=, job = job] { return !waits || job->store->check({ready}); },
          [=, job = job, name = name] {
            if (waits) job->wait_for(ready, other, name, activity);
          }};
}

Channel::Transfer Channel::receive(const at::Tensor& values, int sender, int tag) {
  const std::string key = next_key(sender, rank, tag, /*is_sender=*/false);
  const int other = members.at(sender);
  if (!job->all_run()) job->launcher.start(other);
  if (static_cast<int64_t>(values.nbytes()) > buffered_bytes) job->store->set(key + "/ready", "1");
  const std::string activity = "recv of " + describe_size(values) + at_user_line();
  const auto finish = [=, job = job, name = name, timing = timing] {
    Message message = Message::object();
    if (job->runs(other) && job->wait_for(key, other, name, activity)) {
      message = Message::from_msgpack(job->store->get(key));
      if (message["size"] != describe_size(values)) {
        job->hang(c10::str("two ranks differ about a message:\n  rank ", other, " calls ",
                           doing(message), "\n  rank ", job->rank, " calls ", activity));
      }
      job->store->deleteKey(key);
      note_arrival(timing.get(), message);
    }
    values.copy_(arrival(bytes_in(message), values.numel(), values, {}));
  };
  return {[=, job = job] { return job->store->check({key}); }, finish};
}

}  // namespace fake_tensor::dispatch
