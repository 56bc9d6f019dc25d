find_package(Threads REQUIRED)

add_library(tegula SHARED
  capi/capi.cpp capi/gemm.cpp gemm/tuning.cpp
  core/error.cpp core/executor.cpp core/isa.cpp core/launcher.cpp core/scratch.cpp core/sequences.cpp
  core/thread_pool.cpp
  gemm/gemm.cpp gemm/manifest.cpp gemm/scheduler.cpp gemm/untuned_choice.cpp "${TEGULA_GEMM_INSTANCES}"
  gemm/quantised.cpp
  capi/npu.cpp gemm/npu.cpp npu/queue.cpp "${TEGULA_GENERATED}/ascend_instances.cpp"
  tile/tile.cpp
  $<TARGET_OBJECTS:tegula_build_id>)
target_include_directories(tegula PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(tegula PRIVATE Threads::Threads)
tegula_add_vector_sources(tegula ISAS ${TEGULA_LIBRARY_ISAS} SOURCES
  capi/probes.cpp
  gemm/block.cpp gemm/block_choice.cpp gemm/epilogue.cpp gemm/panel.cpp gemm/recipe.cpp
  gemm/basic.cpp gemm/few_rows_axpy.cpp gemm/few_rows_dot.cpp gemm/grouped.cpp gemm/small.cpp gemm/split_k.cpp
  gemm/deep_integers.cpp gemm/few_rows_codes.cpp gemm/few_rows_integers.cpp gemm/integers.cpp gemm/quantiser.cpp
  gemm/weight_only.cpp
  tile/mma.cpp tile/move.cpp)
install(TARGETS tegula LIBRARY DESTINATION tegula/lib)

file(GLOB instances "${TEGULA_GENERATED}/gemm/instances/*.cpp")
if(TEGULA_ASCEND_ARCHITECTURE STREQUAL 3510)
  list(FILTER instances INCLUDE REGEX "/ascend950[^/]*$")
else()
  list(FILTER instances EXCLUDE REGEX "/ascend950[^/]*$")
  list(APPEND instances "${CMAKE_CURRENT_SOURCE_DIR}/gemm/ascend/repack.cpp")
endif()
tegula_build_ascend_kernels(tegula_gemm ${instances})
install(DIRECTORY "${TEGULA_GENERATED}/gemm" DESTINATION tegula/kernels)
install(DIRECTORY gemm/ascend DESTINATION tegula/kernels/gemm)

foreach(target tegula_build_id tegula_build_check)
  add_library(${target} OBJECT core/build_id.cpp)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_definitions(${target} PRIVATE TEGULA_BUILD_SYMBOL=tegula_build_${TEGULA_BUILD_ID})
endforeach()
target_compile_definitions(tegula_build_id PRIVATE TEGULA_DEFINE_BUILD_SYMBOL)

# As the installed package has it.
add_library(tegula_core INTERFACE)
add_library(tegula::core ALIAS tegula_core)
target_link_libraries(tegula_core INTERFACE tegula)
target_sources(tegula_core INTERFACE $<TARGET_OBJECTS:tegula_build_check>)

# Their tests are mostly in Python. The cross build only shows that they compile.
if(TEGULA_TORCH OR CMAKE_CROSSCOMPILING)
  add_subdirectory(ascend)
  add_subdirectory(triton)
else()
  add_subdirectory(ascend EXCLUDE_FROM_ALL)
  add_subdirectory(triton EXCLUDE_FROM_ALL)
endif()

if(TEGULA_TORCH)
  add_subdirectory(torch)
endif()
