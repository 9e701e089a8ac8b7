# The man page, which hutch prints from the tables of its help; the docs; and completion.
set(page ${PROJECT_BINARY_DIR}/share/man/man1/hutch.1)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/man/man1)
add_custom_command(OUTPUT ${page} COMMAND hutch --manual >${page} DEPENDS hutch)
add_custom_target(manual ALL DEPENDS ${page})
install(FILES ${page} DESTINATION share/man/man1)

install(FILES README.md ARCHITECTURE.md SECURITY.md LICENSE DESTINATION share/doc/hutch)
install(DIRECTORY docs DESTINATION share/doc/hutch)

hutch_data_file(cli/completion/hutch share/bash-completion/completions)
hutch_data_file(cli/completion/_hutch share/zsh/site-functions)
