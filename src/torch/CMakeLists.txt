# PyTorch's own CMake package would look for a CUDA toolkit. Its headers and one library are all that we need.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "from importlib.util import find_spec; print(find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${torch_root}/include/torch/csrc/stable/c/shim.h")
  message(FATAL_ERROR "Building needs torch 2.10 or newer in ${Python_EXECUTABLE}")
endif()

add_library(torch_stable INTERFACE)
target_include_directories(torch_stable SYSTEM INTERFACE "${torch_root}/include")
target_compile_definitions(torch_stable INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(torch_stable INTERFACE "${torch_root}/lib/libtorch_cpu.so")

add_library(tegula_bridge STATIC call.cpp cuda_call.cpp)
target_link_libraries(tegula_bridge PUBLIC tegula torch_stable PRIVATE ${CMAKE_DL_LIBS})
if(TEGULA_CUDA)
  target_compile_definitions(tegula_bridge INTERFACE TEGULA_CUDA)
endif()

add_library(tegula_torch SHARED executor.cpp $<TARGET_OBJECTS:tegula_build_check>)
target_link_libraries(tegula_torch PRIVATE tegula torch_stable)
install(TARGETS tegula_torch LIBRARY DESTINATION tegula/lib)
