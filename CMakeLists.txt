cmake_minimum_required(VERSION 3.25)
project(tegula LANGUAGES CXX)

set(TEGULA_SOC cpu CACHE STRING "The row of cmake/targets.txt to build for")
option(TEGULA_TORCH "Build the bridge to PyTorch and the operators' schemas" ON)
option(TEGULA_TESTS "Build the GoogleTest tests in tests/kernels" OFF)
option(TEGULA_WERROR "Treat warnings as errors" OFF)
option(TEGULA_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TEGULA_EMULATE_AVX512 "Build the AVX-512 code over SIMDe, to test it on an AVX2 CPU" OFF)

include(cmake/settings.cmake)
include(cmake/targets.cmake)
include(cmake/instruction_sets.cmake)
include(cmake/operators.cmake)

add_subdirectory(src)

file(GLOB operator_lists CONFIGURE_DEPENDS ops/*/*/CMakeLists.txt)
foreach(list IN LISTS operator_lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
tegula_write_build_info()

if(TEGULA_TESTS)
  enable_testing()
  add_subdirectory(tests/kernels)
endif()
