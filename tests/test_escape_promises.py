"""Every promise in the docs has tests. A new or reworded row needs its entry here."""

import re
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent

# The tests of each guard, by name.
FILES = [
    "test_the_callers_home_cannot_be_read",
    "test_a_file_outside_or_in_a_read_only_volume_cannot_be_changed",
    "test_the_callers_files_in_dev_shm_are_out_of_reach",
    "test_another_sandboxs_files_are_out_of_reach",
    "test_a_read_only_volume_in_a_writable_one_stays_read_only",
    "test_a_file_handle_opens_nothing",
    "test_the_file_methods_reach_no_further_than_a_command",
    "test_root_cannot_read_the_machines_secrets",
]
METADATA = ["test_a_file_outside_or_in_a_read_only_volume_cannot_be_changed"]
SWAPS = [
    "test_links_in_an_image_lead_no_mount_or_write_outside",
    "test_a_source_that_a_sandbox_swapped_for_a_link_is_refused_on_resume",
    "test_a_link_that_its_own_volume_hides_leaves_no_store_uncovered",
    "test_a_link_that_a_later_volume_changes_leads_no_read_only_mount_astray",
    "test_a_link_that_a_sandbox_left_for_a_system_folder_is_refused_on_resume",
    "test_a_path_that_changes_while_it_is_checked_leads_nowhere",
]
LOOKS = [
    "test_a_process_outside_cannot_be_looked_into",
    "test_a_process_outside_cannot_be_traced_or_rewritten",
]
SIGNALS = [
    "test_a_process_outside_cannot_be_signalled",
    "test_a_process_outside_keeps_its_limits_and_its_share_of_the_machine",
    "test_calls_on_all_of_a_users_processes_reach_none_outside",
]
IPC = ["test_the_callers_shared_memory_semaphores_and_queues_are_out_of_reach"]
NETWORK = [
    "test_the_hosts_loopback_is_reached_only_with_net_host",
    "test_under_net_none_no_netlink_message_reaches_a_process_outside",
]
SOCKETS = [
    "test_a_unix_socket_outside_cannot_be_reached",
    "test_an_abstract_socket_outside_cannot_be_reached_unless_hutch_says_so",
]
CONTROL = [
    "test_no_sandbox_can_be_driven_through_its_socket",
    "test_a_volume_gives_no_way_into_the_store",
    "test_the_way_to_the_store_cannot_be_moved",
    "test_a_process_in_a_sandbox_is_refused_even_if_it_reaches_the_socket",
]
RIGHTS = [
    "test_no_capability_of_the_callers_is_left_to_a_command",
    "test_all_five_capability_sets_follow_the_policy_and_the_user",
    "test_a_setuid_program_of_the_hosts_gives_no_right",
    "test_no_device_can_be_made",
    "test_root_inside_is_never_root_outside",
]
CALLS = [
    "test_namespaces_io_uring_and_keyrings_are_denied",
    "test_mounts_bpf_and_perf_are_denied_even_to_root",
    "test_calls_that_a_filter_cannot_judge_look_missing",
    "test_no_policy_lets_a_command_use_a_foreign_abi",
    "test_no_policy_lets_a_command_use_the_callers_keyrings",
]
LEAKS = [
    "test_the_callers_variables_descriptors_and_directory_stay_outside",
    "test_no_descriptor_of_init_can_become_the_working_directory",
    "test_a_file_given_as_stdin_cannot_be_written_from_inside",
]
TERMINAL = [
    "test_no_policy_lets_a_command_type_into_a_terminal",
    "test_the_terminal_that_hutch_runs_in_is_not_the_commands",
    "test_the_callers_terminal_in_dev_pts_is_out_of_reach",
]
INIT = [
    "test_a_command_can_look_into_its_child_but_not_into_hutch",
    "test_a_command_can_signal_its_child_but_not_hutch",
    "test_a_command_cannot_look_into_a_file_worker",
    "test_no_worker_writes_to_proc",
]
PROGRAM = [
    "test_the_program_of_init_is_on_a_read_only_mount",
    "test_a_volume_gives_no_way_to_change_hutch",
]
LIMITS = [
    "test_a_command_cannot_raise_its_limits",
    "test_root_can_neither_raise_its_limits_nor_leave_its_cgroup",
    "test_fork_bomb_is_contained_and_can_be_paused_and_removed",
    "test_a_confined_fork_bomb_is_contained_and_removed",
]
SETTINGS = ["test_root_cannot_change_the_kernels_settings"]
SETUID = ["test_what_comes_out_has_no_privilege", "test_ci_denies_what_default_allows"]
COPIES = [
    "test_links_from_one_copy_do_not_steer_the_next",
    "test_a_hostile_tarball_changes_nothing_outside",
]
LIFETIME = [
    "test_nothing_outlives_the_command_of_a_run",
    "test_nothing_outlives_a_stop",
    "test_nothing_outlives_the_killing_of_any_process_of_hutchs",
]

# For each page and table, by the title of its first column: how a row begins, and its tests.
PROMISES = {
    ("SECURITY.md", "it cannot"): {
        "see or change the host's files": FILES + SWAPS,
        "see, signal or trace": [*LOOKS, *SIGNALS, *IPC, "test_no_process_outside_can_be_seen"],
        "reach any network": NETWORK,
        "reach the host, a private address": [
            "test_guarded_addresses_are_refused_unless_a_rule_names_them",
            "test_only_what_the_rules_name_is_reached",
            "test_root_inside_cannot_change_the_link",
            "test_if_the_helper_dies_the_network_is_closed",
        ],
        "reach another private network": [
            "test_another_network_is_out_of_reach",
            "test_a_member_with_raw_sockets_cannot_pose_as_another_or_route_through_it",
        ],
        "gain a right on the host": RIGHTS + SETTINGS,
        "mount, make namespaces": CALLS,
        "read the caller's variables": LEAKS,
        "push keys": TERMINAL,
        "trace init": INIT,
        "overwrite hutch": PROGRAM,
        "drive a sandbox": CONTROL,
        "raise its limits": LIMITS,
        "write outside the destination": COPIES + SETUID,
        "outlive its supervisor": LIFETIME,
    },
    ("docs/confined.md", "a command cannot"): {
        "read or write other files": FILES + TERMINAL,
        "change an outside file's mode": METADATA + SWAPS,
        "change or read its attributes": METADATA,
        "read an outside process's memory": LOOKS,
        "signal one": SIGNALS,
        "reach an outside unix socket": SOCKETS + CONTROL,
        "reach the network": NETWORK,
        "use the caller's System V IPC": IPC,
        "outlive `stop`": LIFETIME,
    },
    ("docs/nested.md", "a command still cannot"): {
        "make a read-only mount writable": ["test_read_only_mounts_cannot_be_lifted"],
        "reach the outer socket": ["test_store_and_its_sockets_cannot_be_uncovered"],
        "raise a limit": ["test_no_cgroup_can_be_mounted"],
    },
    ("docs/verify.md", "kind of escape"): {
        "a link or a swapped path": SWAPS,
        "a forged mount source": [
            "test_a_forged_device_is_not_mounted",
            "test_a_swapped_ptmx_does_not_redirect_the_terminals_that_hutch_opens",
            *SETTINGS,
        ],
        "a leaked descriptor": LEAKS,
        "the runtime's program overwritten": PROGRAM + INIT,
        "the image's code loaded": ["test_hutch_loads_no_library_of_the_image"],
        "leftover capabilities": RIGHTS,
        "keys pushed": TERMINAL,
        "gaps in the seccomp filter": CALLS,
        "the control socket": CONTROL + SOCKETS,
        "a setuid file": SETUID,
        "writable cgroup files": SETTINGS + LIMITS,
    },
}


def rows_of(page, title):
    """The first cells of a table."""
    text = (TESTS.parent / page).read_text()
    table = text[text.index(f"| {title} |") :].split("\n\n")[0]
    return [line.split("|")[1].strip() for line in table.splitlines()[2:]]


@pytest.mark.parametrize(("page", "title"), PROMISES)
def test_each_row_has_tests(page, title):
    rows, known = rows_of(page, title), PROMISES[page, title]
    assert [row for row in rows if not row.startswith(tuple(known))] == []
    assert [start for start in known if sum(row.startswith(start) for row in rows) != 1] == []


def test_those_tests_exist():
    code = "".join(path.read_text() for path in TESTS.rglob("*.py"))
    defined = set(re.findall(r"^def (test_\w+)", code, re.MULTILINE))
    lists = [names for table in PROMISES.values() for names in table.values()]
    assert all(lists)
    assert {name for names in lists for name in names} - defined == set()
