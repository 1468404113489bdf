# Each tests/<folder>/<name>_test.c is one cmocka program, build/tests/<folder>_<name>_test. The other C files under
# tests/ are helpers that any of them may call, but for the mock driver, the fuzz targets and tests/programs/.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
enable_testing()

file(GLOB test_sources CONFIGURE_DEPENDS tests/*/*_test.c)
file(GLOB helper_sources CONFIGURE_DEPENDS tests/*/*.c)
list(FILTER helper_sources EXCLUDE REGEX "_test\\.c$|/tests/(mock_cuda|fuzz|programs)/[^/]*$")
bf_library(bf_test_support SOURCES ${helper_sources} LINKS bf_measure bf_emulator ${CMOCKA_LIBRARY})
target_compile_definitions(bf_test_support PUBLIC BF_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                  BF_BINARY_DIR="${PROJECT_BINARY_DIR}")
# An RPATH finds the emulator's library; a RUNPATH would not under the sanitizers, which make the dlopen call.
target_link_options(bf_test_support INTERFACE LINKER:--disable-new-dtags,-rpath,${PROJECT_BINARY_DIR})

foreach(source IN LISTS test_sources)
  string(REGEX REPLACE ".*/([^/]+)/([^/]+)\\.c$" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE bf_test_support)
  add_dependencies(${name} blockfuse_emulator)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT BLOCKFUSE_CACHE=${PROJECT_BINARY_DIR}/cache)
endforeach()

add_executable(evaluate tests/programs/evaluate.c)
target_link_libraries(evaluate PRIVATE bf_api)
set_target_properties(evaluate PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
