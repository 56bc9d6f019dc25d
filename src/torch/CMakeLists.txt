tegula_add_bridge("${PROJECT_SOURCE_DIR}/src" "${Python_EXECUTABLE}")
if(TEGULA_CUDA)
  target_compile_definitions(tegula_bridge INTERFACE TEGULA_CUDA)
endif()

add_library(tegula_torch SHARED executor.cpp $<TARGET_OBJECTS:tegula_build_check>)
target_link_libraries(tegula_torch PRIVATE tegula torch_stable)
install(TARGETS tegula_torch LIBRARY DESTINATION tegula/lib)

# What an operator with Ascend kernels adds on a chip. Never run on hardware.
if(TEGULA_NPU)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "from importlib.util import find_spec; print(find_spec('torch_npu').submodule_search_locations[0])"
    OUTPUT_VARIABLE npu_root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${npu_root}/include/torch_npu/csrc/framework/OpCommand.h")
    message(FATAL_ERROR "Building for a chip needs torch_npu in ${Python_EXECUTABLE}. TEGULA_SIM=ON does not.")
  endif()
  add_library(tegula_npu_stream STATIC npu_stream.cpp)
  target_include_directories(tegula_npu_stream PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_include_directories(tegula_npu_stream SYSTEM PRIVATE "${npu_root}/include"
    "${npu_root}/include/third_party/acl/inc" "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include")
  target_link_directories(tegula_npu_stream PUBLIC "${TEGULA_ASCEND_TOOLKIT}/lib64")
  target_link_libraries(tegula_npu_stream PRIVATE "${npu_root}/lib/libtorch_npu.so" "${torch_root}/lib/libc10.so" ascendcl)

  add_library(tegula_npu_bridge STATIC npu_call.cpp)
  target_compile_definitions(tegula_npu_bridge INTERFACE TEGULA_NPU
    PRIVATE TEGULA_NPU_IS_A5=$<IF:$<STREQUAL:${TEGULA_ASCEND_ARCHITECTURE},3510>,true,false>)
  target_link_libraries(tegula_npu_bridge PUBLIC tegula_bridge PRIVATE tegula_npu_stream ${CMAKE_DL_LIBS})
endif()
