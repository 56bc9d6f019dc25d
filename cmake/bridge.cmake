# tegula_add_bridge(sources python...) makes tegula_bridge, which each op.cpp links to, for the torch of that Python.
# PyTorch's own CMake package would look for a CUDA toolkit. Its headers and one library are all that we need.
function(tegula_add_bridge sources)
  execute_process(
    COMMAND ${ARGN} -c "from importlib.util import find_spec; print(find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${torch_root}/include/torch/csrc/stable/c/shim.h")
    message(FATAL_ERROR "Building needs torch 2.10 or newer in ${ARGV1}")
  endif()

  add_library(torch_stable INTERFACE)
  target_include_directories(torch_stable SYSTEM INTERFACE "${torch_root}/include")
  target_compile_definitions(torch_stable INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)
  target_compile_options(torch_stable INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-ffile-prefix-map=${torch_root}/include/=>")
  target_link_libraries(torch_stable INTERFACE "${torch_root}/lib/libtorch_cpu.so")

  add_library(tegula_bridge STATIC
    "${sources}/torch/call.cpp" "${sources}/torch/cuda_call.cpp" "${sources}/torch/on_device.cpp"
    "${sources}/torch/registration.cpp")
  target_link_libraries(tegula_bridge PUBLIC tegula::core torch_stable PRIVATE ${CMAKE_DL_LIBS})
  return(PROPAGATE torch_root)
endfunction()
