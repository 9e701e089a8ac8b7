add_library(netns STATIC
  address.c create.c http.c link.c packet.c reach.c route.c rules.c segments.c upstream.c)
target_link_libraries(netns PUBLIC base PkgConfig::MNL)

# Apart, so that the static init can link it.
add_library(netns_join STATIC join.c)
target_link_libraries(netns_join PUBLIC base)

add_library(netns_lockdown STATIC lockdown.c)
target_include_directories(netns_lockdown PRIVATE ${SECCOMP_INCLUDE_DIRS})
target_link_libraries(netns_lockdown PUBLIC base ${SECCOMP_LIBRARY})
target_link_libraries(netns PUBLIC netns_lockdown)

add_subdirectory(helper)
include(ports.cmake)
