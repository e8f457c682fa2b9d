enable_testing()
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

# The C tests run the library's own host code over fake GPUs and an allocator that can fail.
file(GLOB checking_sources CONFIGURE_DEPENDS tests/checking/*.c)
add_library(checking OBJECT ${checking_sources})
target_include_directories(checking PUBLIC tests)
target_link_libraries(checking PUBLIC isokern_internal ${CMOCKA_LIBRARY})
target_link_options(checking PUBLIC
  LINKER:--wrap=malloc,--wrap=reallocarray,--wrap=posix_memalign,--wrap=free)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} ${ISOKERN_HOST_OBJECTS})
  target_link_libraries(${name} PRIVATE checking)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

target_sources(test_families PRIVATE cli/selftest/checks.c cli/selftest/trial.c)
target_include_directories(test_families PRIVATE cli)

# The fake GPUs can fail: without the device switch, the test of each family must go red.
foreach(family attention gp hmm mvn quantum random)
  add_test(NAME ${family}_fails_without_the_switch COMMAND test_families ${family})
  set_tests_properties(${family}_fails_without_the_switch PROPERTIES
    ENVIRONMENT CHECKING_WITHOUT_SWITCH=1 PASS_REGULAR_EXPRESSION "${family}[^\n]*cuda:.*FAILED")
endforeach()

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source IN LISTS example_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE isokern m)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
