# For other projects: find_package(Tegula REQUIRED), with Tegula_DIR from `tegula cmake-dir`.

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH _tegula_lib)
cmake_path(GET _tegula_lib PARENT_PATH _tegula_root)

if(NOT TARGET Tegula::ascend)
  add_library(Tegula::ascend SHARED IMPORTED)
  set_target_properties(Tegula::ascend PROPERTIES
    IMPORTED_LOCATION "${_tegula_lib}/libtegula_ascend.so"
    IMPORTED_SONAME libtegula_ascend.so
    INTERFACE_INCLUDE_DIRECTORIES "${_tegula_root}/include")
endif()

# The package lies in PREFIX/lib/pythonX.Y/site-packages/tegula.
cmake_path(GET _tegula_root PARENT_PATH _tegula_packages)
cmake_path(GET _tegula_packages PARENT_PATH _tegula_version)
cmake_path(GET _tegula_version FILENAME _tegula_python)
find_program(TEGULA_PYTHON NAMES "${_tegula_python}" python3 NAMES_PER_DIR HINTS "${_tegula_version}/../../bin"
  REQUIRED DOC "The Python that has Tegula installed")

# tegula_add_simulator_library(name SOURCES file... KIND kind|kernel=kind... [SOC soc] [DEFINES name[=value]...]
#                              [INCLUDE_DIRS folder...] [DEBUG])
#
# A shared library with the files' launchers, whose kernels run on the simulator. Linking to it also gives
# <tegula/ascend/simulator.h>.
function(tegula_add_simulator_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "DEBUG" "SOC" "SOURCES;KIND;DEFINES;INCLUDE_DIRS")
  if(NOT arg_SOURCES OR NOT arg_KIND OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tegula_add_simulator_library(${name}) takes SOURCES, KIND and then optional keywords")
  endif()
  if(NOT arg_SOC)
    set(arg_SOC ascend910b)
  endif()
  list(TRANSFORM arg_KIND PREPEND --kind=)
  list(TRANSFORM arg_DEFINES PREPEND --define=)
  set(options "--compiler=${CMAKE_CXX_COMPILER}" "--soc=${arg_SOC}" ${arg_KIND} ${arg_DEFINES})
  foreach(folder IN LISTS arg_INCLUDE_DIRS)
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    list(APPEND options "--include=${folder}")
  endforeach()
  if(arg_DEBUG)
    list(APPEND options --debug)
  endif()

  set(objects "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    list(LENGTH objects number)
    set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}.kernels/${number}")
    add_custom_command(OUTPUT "${stem}.o"
      COMMAND "${TEGULA_PYTHON}" -m tegula.ascend._cmake_step "${source}" "${stem}.o" ${options}
      DEPENDS "${source}" DEPFILE "${stem}.d" COMMENT "Building ${source} for the Ascend simulator" VERBATIM)
    list(APPEND objects "${stem}.o")
  endforeach()
  add_library(${name} SHARED ${objects})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic)
  target_link_libraries(${name} PUBLIC Tegula::ascend)
endfunction()
