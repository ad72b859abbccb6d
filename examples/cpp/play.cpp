// Reads one step per line of JSON from stdin, and prints one action per line.
//
//   echo '{"observation": 0}' | play models/tiger.onnx [--most-likely]
//
// `observation` is nested as the environment's is. A step may also have `first`, which begins an
// episode, and `mask`, `executed` and `noise`. A bad step prints {"error": ...}, and play goes on.
#include <iostream>

#include "agent.hpp"

using believer::Values;
using nlohmann::json;

namespace {

Values flatten(const json& array) {
  Values values;
  for (std::vector<const json*> left{&array}; !left.empty();) {
    const json& value = *left.back();
    left.pop_back();
    if (value.is_array()) {
      for (auto part = value.rbegin(); part != value.rend(); ++part) left.push_back(&*part);
    } else if (value.is_boolean()) {
      values.push_back(value.get<bool>());
    } else {
      values.push_back(value.is_number() ? value.get<double>() : NAN);  // Refused by its field.
    }
  }
  return values;
}

believer::Step read_step(const believer::Agent& agent, const json& line) {
  auto read = [&](const json::json_pointer& where) -> std::optional<Values> {
    if (!line.contains(where) || line.at(where).is_null()) return std::nullopt;
    return flatten(line.at(where));
  };
  const json::json_pointer root;
  believer::Step step{{}, read(root / "mask"), read(root / "executed"), read(root / "noise")};
  for (size_t at = 0; at < agent.observation.size(); ++at) {
    json::json_pointer where = root / "observation";
    for (const json& key : agent.spec["observation"][at]["path"]) {
      where /= key.is_string() ? key.get<std::string>() : key.dump();
    }
    if (auto values = read(where)) step.observation[agent.observation[at].name] = *values;
  }
  return step;
}

json show(const believer::Field& field, const Values& action) {
  json values = action;
  const bool whole = field.dtype.rfind("float", 0) != 0;
  if (whole) values = std::vector<int64_t>(action.begin(), action.end());
  return field.shape.empty() ? values[0] : values;
}

int play(const char* file, bool most_likely) {
  believer::Agent agent(file);
  believer::Session session(agent, most_likely);
  int status = 0;
  for (std::string text; std::getline(std::cin, text);) {
    json reply;
    try {
      const json line = json::parse(text);
      if (line.value("first", false)) session.reset();
      reply = show(agent.action, session.act(read_step(agent, line)));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
      status = 1;
    }
    std::cout << reply.dump(-1, ' ', false, json::error_handler_t::replace) << std::endl;
  }
  return status;
}

}  // namespace

int main(int count, char** words) {
  const bool most_likely = count == 3 && words[2] == std::string("--most-likely");
  if (count != 2 && !most_likely) {
    std::cerr << "usage: play MODEL.onnx [--most-likely]\n";
    return 2;
  }
  try {
    return play(words[1], most_likely);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
