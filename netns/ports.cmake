# Published ports and private networks.
target_sources(netns PRIVATE companion.c port_forwarder.c port_listen.c port_rule.c private_dial.c
                             private_filter.c private_hosts.c private_member.c private_roster.c)

add_executable(hutch-ports port_main.c port_relay.c)
target_link_libraries(hutch-ports PRIVATE netns netns_lockdown)
hutch_program(hutch-ports libexec/hutch)

pkg_check_modules(NL_ROUTE REQUIRED IMPORTED_TARGET libnl-route-3.0)
add_executable(hutch-private private_main.c)
target_link_libraries(hutch-private PRIVATE netns PkgConfig::NL_ROUTE)
hutch_program(hutch-private libexec/hutch)
