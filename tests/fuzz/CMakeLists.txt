# libFuzzer programs, in the sanitized build with clang. ctest gives each a short run from a fixed
# seed. `scripts/soak fuzz` gives each a long one, in a build with HUTCH_FUZZ.
if(NOT HUTCH_SANITIZE OR NOT CMAKE_C_COMPILER_ID STREQUAL Clang)
  # Never built: it gives the linter their compiler flags.
  file(GLOB sources *.c)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzz_sources PRIVATE image)
  return()
endif()

add_library(fuzz STATIC fuzz.c)
target_link_libraries(fuzz PUBLIC base_json)
add_custom_target(fuzzers)

# SOURCES are compiled again, so that their coverage guides even the short run. The linker replaces
# each function after FAKE with the fuzzer's own.
function(hutch_fuzzer name runs)
  cmake_parse_arguments(PARSE_ARGV 2 with "" "" "SOURCES;LIBRARIES;FAKE")
  list(TRANSFORM with_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  list(TRANSFORM with_FAKE PREPEND LINKER:--wrap=)
  add_executable(fuzz_${name} ${name}.c ${with_SOURCES})
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer ${with_FAKE})
  target_link_libraries(fuzz_${name} PRIVATE fuzz ${with_LIBRARIES})
  # Beside bin/, so that installed_path() finds the policies.
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  add_dependencies(fuzzers fuzz_${name})
  file(GLOB seeds seeds/${name}/*)
  list(JOIN seeds "," seeds)
  add_test(NAME fuzz/${name} COMMAND fuzz_${name} -seed=1 -runs=${runs} -max_len=2048
                                     -seed_inputs=${seeds})
endfunction()

hutch_fuzzer(answers 1000 LIBRARIES sandbox)
hutch_fuzzer(channel 1000 LIBRARIES exec)
hutch_fuzzer(copy 500 LIBRARIES exec_files FAKE notice)
hutch_fuzzer(dockerfile 30000
  SOURCES sandbox/build/dockerfile.c sandbox/build/ignore.c sandbox/build/words.c)
hutch_fuzzer(host 500 SOURCES exec/init/probe.c netns/helper/resolver.c tests/fuzz/host_names.c
  LIBRARIES cgroup netns rootfs cares FAKE ares_getaddrinfo read_file)
target_compile_options(fuzz_host PRIVATE -Wno-deprecated-declarations)
hutch_fuzzer(http 100000 SOURCES netns/address.c netns/http.c)
hutch_fuzzer(logins 1000 LIBRARIES image FAKE http_request notice posix_spawnp)
hutch_fuzzer(manifest 500 LIBRARIES image)
hutch_fuzzer(options 300 SOURCES cli/arguments.c LIBRARIES sandbox FAKE notice read_file)
hutch_fuzzer(packets 100000 SOURCES netns/address.c netns/packet.c netns/reach.c netns/segments.c)
hutch_fuzzer(protocol 50 LIBRARIES sandbox FAKE fork pidfd_signal port_open start_sandbox)
hutch_fuzzer(reference 100000 SOURCES rootfs/reference.c)
hutch_fuzzer(settings 500 LIBRARIES image FAKE notice program_run read_file)
hutch_fuzzer(steps 500
  LIBRARIES "$<FILTER:$<TARGET_OBJECTS:hutch-build>,EXCLUDE,/main\\.c>" sandbox image
  FAKE cache_find download find_destination image_obtain notice run_mounts_prepare run_sandboxed)
add_dependencies(fuzz_steps hutch-build)
hutch_fuzzer(tarball 200 LIBRARIES image FAKE fstatvfs)
hutch_fuzzer(text 2000 LIBRARIES exec_files FAKE regcomp)
