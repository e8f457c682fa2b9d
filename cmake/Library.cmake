# A source's folder, at any depth under src/, says how it is built:
#   cpu/real/   once per instruction set and precision
#   cpu/        once per instruction set
#   cuda/       with CUDA; absent.c stands in for them without it
#   any other   once
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c src/*.cu)
foreach(source IN LISTS sources)
  if(source MATCHES "/cpu/real/")
    list(APPEND real_sources ${source})
  elseif(source MATCHES "/cpu/")
    list(APPEND isa_sources ${source})
  elseif(source MATCHES "/cuda/")
    list(APPEND gpu_sources ${source})
  else()
    list(APPEND host_sources ${source})
  endif()
endforeach()

add_library(isokern_internal INTERFACE)
target_include_directories(isokern_internal INTERFACE include src)
target_link_libraries(isokern_internal INTERFACE
  jansson minizip z expat utf8proc OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m)

# Everything but the GPU back end, which the tests replace with fake devices.
set(ISOKERN_HOST_OBJECTS "")
function(isokern_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;FLAGS")
  if(arg_SOURCES)
    add_library(${name} OBJECT ${arg_SOURCES})
    target_compile_options(${name} PRIVATE ${arg_FLAGS})
    target_link_libraries(${name} PRIVATE isokern_internal)
    set(ISOKERN_HOST_OBJECTS ${ISOKERN_HOST_OBJECTS} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
  endif()
endfunction()

isokern_objects(host SOURCES ${host_sources})
set_property(SOURCE src/runtime/version.c PROPERTY
  COMPILE_DEFINITIONS IK_VERSION_TEXT="${PROJECT_VERSION}")

set(instruction_sets portable)
set(portable_flags -DIK_VECTOR_BYTES=16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
  set(avx2_flags -DIK_VECTOR_BYTES=32 -mavx2 -mfma)
  set(avx512_flags -DIK_VECTOR_BYTES=64 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl)
endif()
foreach(isa IN LISTS instruction_sets)
  isokern_objects(${isa} SOURCES ${isa_sources} FLAGS ${${isa}_flags})
  foreach(bits 32 64)
    isokern_objects(${isa}_f${bits} SOURCES ${real_sources}
                    FLAGS ${${isa}_flags} -DIK_REAL_BITS=${bits})
  endforeach()
  # Reading the intrinsics in each file takes a third of a build. A compiler cache, which cannot
  # keep a precompiled header's users, saves more.
  if("avx2" IN_LIST instruction_sets AND NOT CMAKE_C_COMPILER_LAUNCHER)
    target_precompile_headers(${isa} PRIVATE <immintrin.h>)
    target_precompile_headers(${isa}_f32 REUSE_FROM ${isa})
    target_precompile_headers(${isa}_f64 REUSE_FROM ${isa})
  endif()
endforeach()

if(ISOKERN_HAS_CUDA)
  list(FILTER gpu_sources EXCLUDE REGEX "/absent\\.c$")
else()
  list(FILTER gpu_sources INCLUDE REGEX "/absent\\.c$")
endif()

add_library(isokern SHARED ${ISOKERN_HOST_OBJECTS} ${gpu_sources})
target_link_libraries(isokern PRIVATE isokern_internal)
target_include_directories(isokern INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(isokern PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--as-needed
  LINKER:--wrap=arc4random_buf)
if(ISOKERN_HAS_CUDA)
  target_link_libraries(isokern PRIVATE ${ISOKERN_CUDART} rt)
  target_compile_options(isokern PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${ISOKERN_CUDA_FLAGS}>")
  target_include_directories(isokern SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  set_property(SOURCE src/runtime/cuda/runtime.c PROPERTY
    COMPILE_DEFINITIONS IK_CUDA_TEXT="${ISOKERN_CUDA_TEXT}")
endif()

# The same objects as an archive, with what a program must link beside it.
add_library(isokern_static STATIC ${ISOKERN_HOST_OBJECTS} $<TARGET_OBJECTS:isokern>)
add_dependencies(isokern_static isokern)
set_target_properties(isokern_static PROPERTIES OUTPUT_NAME isokern LINKER_LANGUAGE C)
set(ISOKERN_STATIC_NEEDS ${ISOKERN_LIBRARIES} ${OpenMP_C_LIBRARIES} -lpthread -ldl -lm)
if(ISOKERN_HAS_CUDA)
  list(PREPEND ISOKERN_STATIC_NEEDS ${ISOKERN_CUDART} -lrt -lstdc++)
endif()
