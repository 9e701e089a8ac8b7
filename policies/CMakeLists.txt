# Apart, so that the static init can link it.
file(GLOB broker CONFIGURE_DEPENDS broker/*.c)
add_library(policies_enter STATIC confine.c enter.c landlock.c ${broker}
                                  ${CMAKE_CURRENT_BINARY_DIR}/shipped_filters.c)
target_include_directories(policies_enter PRIVATE ${CAP_INCLUDE_DIRS} ${CJSON_INCLUDE_DIRS})
if(HUTCH_SANITIZE)
  target_link_libraries(policies_enter PUBLIC base PkgConfig::CAP)
else()
  find_library(CAP_STATIC libcap.a HINTS ${CAP_LIBRARY_DIRS} REQUIRED)
  target_link_libraries(policies_enter PUBLIC base ${CAP_STATIC})
endif()

# Static where there is such a library: only a user's profile needs it, and every start would load it.
find_library(SECCOMP_LIBRARY NAMES libseccomp.a seccomp HINTS ${SECCOMP_LIBRARY_DIRS} REQUIRED)
include_directories(${SECCOMP_INCLUDE_DIRS})
add_library(policies_assembler STATIC seccomp/assemble.c seccomp/confined_rules.c
                                      seccomp/numbers.c seccomp/rules.c)
target_link_libraries(policies_assembler PUBLIC base_json ${SECCOMP_LIBRARY})

add_executable(generate_filters seccomp/generate.c)
target_link_libraries(generate_filters PRIVATE policies_assembler)
add_custom_command(OUTPUT shipped_filters.c COMMAND generate_filters shipped_filters.c
                   DEPENDS generate_filters)

add_library(policies STATIC capabilities.c prepare.c seccomp/profile.c seccomp/profile_shape.c)
target_link_libraries(policies PUBLIC policies_enter policies_assembler base_json)

hutch_data_file(default.json share/hutch/policies)
hutch_data_file(ci.json share/hutch/policies)
hutch_data_file(nested.json share/hutch/policies)
