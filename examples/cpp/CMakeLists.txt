cmake_minimum_required(VERSION 3.20)
project(believer_example LANGUAGES CXX)

# onnxruntime's release archives and conda-forge keep the headers in different folders.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_executable(play play.cpp)
target_compile_features(play PRIVATE cxx_std_17)
target_include_directories(play SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(play PRIVATE ${ONNXRUNTIME_LIBRARY} nlohmann_json::nlohmann_json)
# conda-forge's build needs the C++ library that lies beside it, not an older one.
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH libraries)
target_link_directories(play PRIVATE ${libraries})
