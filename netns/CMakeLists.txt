add_library(netns STATIC link.c)
target_link_libraries(netns PUBLIC base PkgConfig::MNL)

# Apart, so that the static init can link it.
add_library(netns_inside STATIC inside.c)
target_link_libraries(netns_inside PUBLIC base)
