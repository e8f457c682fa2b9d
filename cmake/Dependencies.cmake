find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(NOT JANSSON_INCLUDE_DIR OR NOT JANSSON_LIBRARY)
  message(FATAL_ERROR "isokern needs Jansson. On Debian or Ubuntu: apt-get install libjansson-dev")
endif()
add_library(jansson INTERFACE)
target_include_directories(jansson SYSTEM INTERFACE ${JANSSON_INCLUDE_DIR})
target_link_libraries(jansson INTERFACE ${JANSSON_LIBRARY})

# OpenBLAS is loaded on first use, from beside the library (src/core/blas.c).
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
