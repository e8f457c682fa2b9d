cmake_minimum_required(VERSION 3.22)
project(isokern VERSION 0.1.0 LANGUAGES C)

set(ISOKERN_CUDA AUTO CACHE STRING "Build the GPU kernels: AUTO (if nvcc is found), ON or OFF")
set(ISOKERN_CUDA_ARCHS all CACHE STRING
    "all, present (this machine's cards), or a list of machine code (90a) and PTX (ptx80)")
option(ISOKERN_TESTS "Build the C tests and examples" OFF)
option(ISOKERN_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# No contraction: a fused multiply-add happens only where the source says so.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wvla;-ffp-contract=off;-fno-math-errno>")
add_compile_definitions(_GNU_SOURCE)
if(ISOKERN_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-fsanitize=address,undefined;-fno-sanitize-recover=all;-g;-O1>")
  add_link_options(-fsanitize=address,undefined)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Library.cmake)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/mpi/plugin\\.c$")
add_executable(isokern_cli ${cli_sources} src/io/atomic_file.c)
target_include_directories(isokern_cli PRIVATE cli src)
set_target_properties(isokern_cli PROPERTIES OUTPUT_NAME isokern)
target_link_libraries(isokern_cli PRIVATE isokern jansson utf8proc m)

include(cmake/Mpi.cmake)
include(cmake/Python.cmake)
include(cmake/Install.cmake)
if(ISOKERN_TESTS)
  include(cmake/Tests.cmake)
  include(cmake/Fuzz.cmake)
endif()
