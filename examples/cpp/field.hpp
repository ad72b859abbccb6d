// One array of a model's interface, and its conversion between numbers and tensors.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace believer {

using Values = std::vector<double>;  // An array of any type, flat, in C order.

struct Field {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  Values low = {}, high = {};  // One for all elements or one for each. Empty for a box.

  static Field from_metadata(std::string name, const nlohmann::json& entry) {
    Field field{std::move(name), entry.at("dtype"), entry.at("shape").get<std::vector<int64_t>>()};
    if (entry.at("kind") != "box") {
      entry.at("low").get_to(field.low);
      entry.at("high").get_to(field.high);
    }
    return field;
  }

  size_t size() const {
    size_t count = 1;
    for (int64_t side : shape) count *= side;
    return count;
  }

  std::pair<double, double> bounds(size_t at) const {
    return {low[at % low.size()], high[at % high.size()]};
  }

  // A batch of one. Throws if the values do not fit this field.
  Ort::Value tensor(const Values& values) const {
    if (values.size() != size()) {
      throw std::invalid_argument(name + " has " + std::to_string(values.size()) +
                                  " values, expected " + std::to_string(size()));
    }
    std::vector<int64_t> batch{1};
    batch.insert(batch.end(), shape.begin(), shape.end());
    return with_type<Ort::Value>([&](auto zero) {
      using T = decltype(zero);
      Ort::AllocatorWithDefaultOptions allocator;
      Ort::Value result = Ort::Value::CreateTensor<T>(allocator, batch.data(), batch.size());
      T* data = result.GetTensorMutableData<T>();
      for (size_t at = 0; at < values.size(); ++at) data[at] = convert<T>(values[at], at);
      return result;
    });
  }

  Values values(const Ort::Value& tensor) const {
    return with_type<Values>([&](auto zero) {
      const auto* data = tensor.GetTensorData<decltype(zero)>();
      Values result(tensor.GetTensorTypeAndShapeInfo().GetElementCount());
      for (size_t at = 0; at < result.size(); ++at) {
        if constexpr (std::is_arithmetic_v<decltype(zero)>) result[at] = data[at];
        else result[at] = data[at].ToFloat();
      }
      return result;
    });
  }

 private:
  template <class Result, class Function>
  Result with_type(Function function) const {
    if (dtype == "float32") return function(float{});
    if (dtype == "float64") return function(double{});
    if (dtype == "float16") return function(Ort::Float16_t{});
    if (dtype == "bool") return function(bool{});
    if (dtype == "int8") return function(int8_t{});
    if (dtype == "int16") return function(int16_t{});
    if (dtype == "int32") return function(int32_t{});
    if (dtype == "int64") return function(int64_t{});
    if (dtype == "uint8") return function(uint8_t{});
    if (dtype == "uint16") return function(uint16_t{});
    if (dtype == "uint32") return function(uint32_t{});
    if (dtype == "uint64") return function(uint64_t{});
    throw std::runtime_error(name + " has the unknown type " + dtype);
  }

  // A plain cast would silently wrap or round what does not fit.
  template <class T>
  T convert(double value, size_t at) const {
    bool fits = std::isfinite(value);
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      fits &= value == std::floor(value) && value >= Limits::min() && value < Limits::max() + 1.0;
    }
    if (!low.empty()) fits &= value >= bounds(at).first && value <= bounds(at).second;
    if (!fits) throw std::invalid_argument(name + " cannot hold " + std::to_string(value));
    if constexpr (std::is_arithmetic_v<T>) return static_cast<T>(value);
    else return T(static_cast<float>(value));
  }
};

}  // namespace believer
