# Part of the installed package: other projects' kernels on the Ascend simulator.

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
  tegula_find_python()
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
  target_link_libraries(${name} PUBLIC tegula::ascend)
endfunction()
