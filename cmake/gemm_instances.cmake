# Runs the generator of GEMM instances, and leaves the path of its source in TEGULA_GEMM_INSTANCES. Ascend kernels go
# under TEGULA_GENERATED.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(generator "${PROJECT_SOURCE_DIR}/src/gemm/generator")
file(GLOB generator_sources CONFIGURE_DEPENDS "${generator}/*.py" "${PROJECT_SOURCE_DIR}/python/tegula/gemm/names.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator_sources})

set(TEGULA_GEMM_INSTANCES "${PROJECT_BINARY_DIR}/gemm_instances.cpp")
set(TEGULA_GENERATED "${PROJECT_BINARY_DIR}/generated")
execute_process(
  COMMAND "${Python_EXECUTABLE}" -B "${generator}" "--target=${TEGULA_TARGET}" "--kernels=${TEGULA_GEMM_KERNELS}"
    "--output=${TEGULA_GEMM_INSTANCES}" "--ascend=${TEGULA_GENERATED}" --isas ${TEGULA_LIBRARY_ISAS}
  RESULT_VARIABLE failed ERROR_VARIABLE complaint)
if(failed)
  message(FATAL_ERROR "${complaint}")
endif()
