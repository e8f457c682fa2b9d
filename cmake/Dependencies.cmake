find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)

# Makes a target called `name`. Further arguments are file names to try first.
function(isokern_require name header package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES ${ARGN} ${name})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "isokern needs ${name}. On Debian or Ubuntu: apt-get install ${package}")
  endif()
  add_library(${name} INTERFACE)
  target_include_directories(${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(${name} INTERFACE ${${name}_LIBRARY})
  set(ISOKERN_LIBRARIES ${ISOKERN_LIBRARIES} ${${name}_LIBRARY} PARENT_SCOPE)
endfunction()

isokern_require(jansson jansson.h libjansson-dev)
# These are linked in and hidden, so that a wheel's copy never stands in for Python's own.
isokern_require(minizip minizip/unzip.h libminizip-dev libminizip.a)
isokern_require(z zlib.h zlib1g-dev libz.a)
isokern_require(expat expat.h libexpat1-dev libexpat.a)
isokern_require(utf8proc utf8proc.h libutf8proc-dev libutf8proc.a)

# OpenBLAS is loaded on first use, from beside the library (src/runtime/blas.c).
find_package(Python COMPONENTS Interpreter QUIET)
if(Python_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import scipy_openblas32 as b; print(b.get_lib_dir())"
    OUTPUT_VARIABLE openblas_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(openblas_folder)
  file(GLOB ISOKERN_OPENBLAS_FILES ${openblas_folder}/*.so*)
  file(COPY ${ISOKERN_OPENBLAS_FILES} DESTINATION ${PROJECT_BINARY_DIR}/isokern.libs)
  message(STATUS "isokern: OpenBLAS is bundled from scipy-openblas32")
else()
  message(STATUS "isokern: scipy-openblas32 is not installed, so the system's OpenBLAS is needed")
endif()
