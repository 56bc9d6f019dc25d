# The CUDA compiler and its flags, for the target cuda.

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc PATHS "$ENV{CUDA_HOME}/bin" /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "The target cuda needs nvcc 12 or newer. Put it on the PATH, or set CUDACXX.")
endif()
# Machine code for two generations, and PTX from which the driver compiles for later ones.
if(NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
endif()
enable_language(CUDA)

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")
# Linked in, so that the libraries need only a driver, whichever CUDA release PyTorch brings.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

# The first flag lets device code use std::array and core's constexpr functions. The host's compiler sees device
# functions without their bodies, so -Wextra is left to the emulator's build.
set(cuda_flags --expt-relaxed-constexpr "-Xcompiler=-Wall,-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=")
if(TEGULA_WERROR)
  list(APPEND cuda_flags --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
