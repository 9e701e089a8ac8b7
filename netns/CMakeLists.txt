add_library(netns STATIC address.c create.c rules.c)
target_link_libraries(netns PUBLIC base PkgConfig::MNL)

# Apart, so that the static init can link it.
add_library(netns_join STATIC join.c)
target_link_libraries(netns_join PUBLIC base)

include(ports.cmake)
