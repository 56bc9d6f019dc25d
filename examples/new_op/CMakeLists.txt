cmake_minimum_required(VERSION 3.25)
# The libraries go into the Python package of this name.
project(new_op LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
set(TEGULA_PYTHON "${Python_EXECUTABLE}")
# -E sees past the isolation of pip's build.
execute_process(COMMAND "${TEGULA_PYTHON}" -E -m tegula cmake-dir
  OUTPUT_VARIABLE tegula_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${TEGULA_PYTHON} cannot run Tegula. Install that first. With uv, pass --no-build-isolation.")
endif()

find_package(tegula REQUIRED COMPONENTS operators)
tegula_add_operators()
