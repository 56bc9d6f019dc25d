# A part of Tegula's build, or a project of its own that tests an installed Tegula. See docs/cpp.md.
if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25)
  project(tegula_kernel_tests LANGUAGES CXX)
  include(installed.cmake)
else()
  get_property(kernels GLOBAL PROPERTY TEGULA_FOLDERS)
  list(TRANSFORM kernels PREPEND tegula::)
endif()

# The system's GoogleTest if there is one, and otherwise a download.
include(FetchContent)
set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
FetchContent_Declare(googletest SYSTEM
  GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS NAMES GTest CONFIG)
FetchContent_MakeAvailable(googletest)
if(TARGET gtest)
  target_compile_options(gtest PRIVATE -w -O1)
endif()

if(TEGULA_EMULATE_AVX512)
  find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
  if(NOT SIMDE_INCLUDE_DIR)
    message(FATAL_ERROR "Emulating AVX-512 needs: apt-get install libsimde-dev")
  endif()
endif()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernel_tests gemm_checks.cpp reference.cpp tensor.cpp ${tests})
target_link_libraries(kernel_tests PRIVATE ${kernels} GTest::gtest_main)
tegula_add_vector_sources(kernel_tests ISAS ${TEGULA_LIBRARY_ISAS} SOURCES simd_functions.cpp)
# Through this one source, clang-tidy reads the header of each set.
foreach(isa IN LISTS TEGULA_LIBRARY_ISAS)
  set_target_properties(kernel_tests_${isa} PROPERTIES EXPORT_COMPILE_COMMANDS ON)
endforeach()
# The tests take longer to compile than to run. The code that they test keeps its own flags.
target_compile_options(kernel_tests PRIVATE -Og)
set_source_files_properties(reference.cpp tensor.cpp PROPERTIES COMPILE_OPTIONS -O2)

include(GoogleTest)
gtest_discover_tests(kernel_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

# The Triton compiler's own classes are not installed.
if(NOT TARGET tegula_triton_compiler)
  return()
endif()
file(GLOB triton_tests CONFIGURE_DEPENDS triton/*_test.cpp)
add_executable(triton_tests ${triton_tests})
target_link_libraries(triton_tests PRIVATE tegula_triton_compiler GTest::gtest_main)
target_compile_definitions(triton_tests PRIVATE TEGULA_TTIR_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/triton")
target_compile_options(triton_tests PRIVATE -O0 -fwrapv -Wno-psabi)
set_source_files_properties(triton/runtime_test.cpp PROPERTIES COMPILE_DEFINITIONS "TEGULA_ISA=baseline;TEGULA_VECTOR_BYTES=16")
gtest_discover_tests(triton_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
