// Runs any model from `believer export` on onnxruntime, knowing only its metadata.
//
//   believer::Agent agent("tiger.onnx");
//   believer::Session session(agent);
//   believer::Step step;
//   step.observation["observation"] = {0};
//   believer::Values action = session.act(step);
//   session.reset();  // The next observation begins an episode.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <random>

#include "field.hpp"

namespace believer {

struct Step {
  std::map<std::string, Values> observation;  // By field name, such as "observation.camera.0".
  std::optional<Values> mask;                 // 1 allows a choice. For a model trained with masks.
  std::optional<Values> executed;             // What ran in place of the last action.
  std::optional<Values> noise;                // Replaces the session's random noise.
};

// A model file. Sessions on any threads may share it, and it must outlive them.
class Agent {
 public:
  static constexpr int newest_format = 2;
  nlohmann::json spec;  // The metadata.
  std::vector<Field> observation;
  Field action;
  std::vector<Field> action_parts;  // Those of a Dict or Tuple, which lie end to end, or itself.

  explicit Agent(const std::filesystem::path& file) {
    env_.DisableTelemetryEvents();
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);  // A step is too short to share out.
    graph_ = Ort::Session(env_, file.c_str(), options);
    Ort::AllocatorWithDefaultOptions allocator;
    auto text = graph_.GetModelMetadata().LookupCustomMetadataMapAllocated("believer", allocator);
    if (!text) throw std::runtime_error("the model was not written by `believer export`");
    spec = nlohmann::json::parse(text.get());
    if (const auto& version = spec.at("format_version"); version > newest_format) {
      throw std::runtime_error("the model has format version " + version.dump() +
                               ", which is too new");
    }
    for (const auto& entry : spec.at("observation")) {
      std::string name = "observation";
      for (const auto& key : entry.at("path")) {
        name += "." + (key.is_string() ? key.get<std::string>() : key.dump());
      }
      observation.push_back(Field::from_metadata(name, entry));
    }
    action = Field::from_metadata("action", spec.at("action"));
    for (const auto& part : spec["action"].value("parts", nlohmann::json::array())) {
      action_parts.push_back(Field::from_metadata("action" + part.at("path").dump(), part));
    }
    if (action_parts.empty()) action_parts.push_back(action);
    for (size_t at = 0; at < graph_.GetInputCount(); ++at) {
      inputs_.emplace_back(graph_.GetInputNameAllocated(at, allocator).get());
    }
  }

  // The action and the next memory. A graph leaves out the inputs that it never reads.
  std::vector<Ort::Value> run(std::map<std::string, Ort::Value> given) {
    std::vector<const char*> names, outputs{"action", "next_memory"};
    std::vector<Ort::Value> tensors;
    for (const std::string& name : inputs_) {
      names.push_back(name.c_str());
      tensors.push_back(std::move(given.at(name)));
    }
    return graph_.Run(Ort::RunOptions{}, names.data(), tensors.data(), names.size(), outputs.data(),
                      outputs.size());
  }

 private:
  Ort::Env env_{ORT_LOGGING_LEVEL_FATAL};  // Failures arrive as exceptions.
  Ort::Session graph_{nullptr};
  std::vector<std::string> inputs_;
};

// One agent's memory. Actions are sampled, unless `most_likely`.
class Session {
 public:
  explicit Session(Agent& agent, bool most_likely = false, uint64_t seed = std::random_device{}())
      : agent_(agent),
        memory_field_{"memory", "float32", {agent.spec.at("memory_size").get<int64_t>()}},
        noise_field_{"noise", "float32", {agent.spec.at("noise_size").get<int64_t>()}},
        quiet_(most_likely ? agent.spec.at("action_noise_size").get<size_t>() : 0),
        random_(seed),
        memory_(memory_field_.size()),
        action_(agent.action.size()) {
    for (size_t at = 0; at < action_.size() && !agent.action.low.empty(); ++at) {
      action_[at] = agent.action.bounds(at).first;  // Never read, but it must be a valid action.
    }
  }

  void reset() { first_ = true; }

  // The action. A step that throws changes nothing.
  Values act(const Step& step) {
    std::map<std::string, Ort::Value> given;
    for (const Field& field : agent_.observation) {
      auto found = step.observation.find(field.name);
      if (found == step.observation.end()) throw std::invalid_argument(field.name + " is missing");
      given.emplace(field.name, field.tensor(found->second));
    }
    if (agent_.spec.at("masked")) {
      if (!step.mask) throw std::invalid_argument("mask is missing");
      given.emplace("mask", mask_tensor(*step.mask));
    } else if (step.mask) {
      throw std::invalid_argument("the model takes no mask");
    }
    std::mt19937_64 random = random_;
    given.emplace("noise", noise_field_.tensor(step.noise ? *step.noise : draw_noise(random)));
    if (step.executed && step.executed->size() == action_.size()) {
      auto begin = step.executed->begin();
      for (const Field& part : agent_.action_parts) {
        part.tensor(Values(begin, begin + part.size()));  // Throws if it does not fit.
        begin += part.size();
      }
    }
    given.emplace("previous_action", agent_.action.tensor(step.executed.value_or(action_)));
    given.emplace("first", Field{"first", "bool", {}}.tensor({first_ ? 1.0 : 0.0}));
    given.emplace("memory", memory_field_.tensor(memory_));

    std::vector<Ort::Value> outputs = agent_.run(std::move(given));
    Values action = agent_.action.values(outputs[0]), memory = memory_field_.values(outputs[1]);
    if (!all_finite(action) || !all_finite(memory)) {
      throw std::invalid_argument("the observation made the model overflow");
    }
    first_ = false;
    random_ = random;
    memory_ = std::move(memory);
    return action_ = std::move(action);
  }

 private:
  static bool all_finite(const Values& values) {
    return std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); });
  }

  Values draw_noise(std::mt19937_64& random) const {
    std::normal_distribution<double> normal;
    Values noise(noise_field_.size());
    for (size_t at = quiet_; at < noise.size(); ++at) noise[at] = normal(random);
    return noise;
  }

  // A mask has an entry for each choice of each discrete element of the action.
  Ort::Value mask_tensor(const Values& mask) const {
    std::vector<int64_t> ends{0};
    for (const Field& part : agent_.action_parts) {
      for (size_t at = 0; at < part.size() && !part.low.empty(); ++at) {
        auto [low, high] = part.bounds(at);
        ends.push_back(ends.back() + static_cast<int64_t>(high - low) + 1);
      }
    }
    Ort::Value tensor = Field{"mask", "bool", {ends.back()}}.tensor(mask);
    for (size_t at = 1; at < ends.size(); ++at) {
      if (!std::count(mask.begin() + ends[at - 1], mask.begin() + ends[at], 1.0)) {
        throw std::invalid_argument("mask allows no action");
      }
    }
    return tensor;
  }

  Agent& agent_;
  Field memory_field_, noise_field_;
  size_t quiet_;  // How many columns of the noise are zero.
  std::mt19937_64 random_;
  bool first_ = true;
  Values memory_, action_;
};

}  // namespace believer
