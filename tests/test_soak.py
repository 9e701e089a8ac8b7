"""The short, seeded form of scripts/soak. Each part must also say that it did its work.

"root" in the names keeps these from CI's sanitized run: ASan's memory grows, and it needs ptrace.
"""

import os
import re
import subprocess
import sys

import pytest
from checkout import BUILD, REPOSITORY

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="the soak needs root")


def soak(words, *more):
    """Returns how many times it did the things that a pattern matches."""
    command = [sys.executable, REPOSITORY / "scripts/soak", "--build", BUILD, "--seed=1"]
    ended = subprocess.run([*command, *words.split(), *more], capture_output=True, text=True)
    assert ended.returncode == 0 and "CUT SHORT" not in ended.stdout, ended.stdout + ended.stderr
    rows = re.findall(r"^ +([\d,]+) (.*)", ended.stdout, re.MULTILINE)
    return lambda what: sum(int(n.replace(",", "")) for n, text in rows if re.match(what, text))


def test_as_root_many_starts_and_commands_give_their_own_status_and_bytes():
    done = soak("starts commands --caller=single --count=100")
    assert done("starts") == 100 and done("requests") >= 100


def test_as_root_random_scripts_do_what_they_do_in_plain_bash():
    assert soak("shell --caller=single --count=10")("scripts") == 10


# These harm fixed calls, since which others there are depends on timing.
def test_as_root_a_call_that_fails_takes_no_protection_away():
    calls = "seccomp|landlock_restrict_self|capset|pivot_root|close_range|unshare|setresuid"
    only = rf"many options.* (({calls})\(.*|statfs\(soak.*/hutch.*) #1, EPERM"
    assert soak("faults --caller=root", "--only", only)("failed calls") >= 10


def test_as_root_a_question_that_fails_is_not_taken_for_a_no():
    only = r"confined, .* capget\(.*ENOMEM|many options.* \(run\) kill\(\) #[12], EPERM"
    assert soak("faults --caller=root", "--only", only)("failed calls") >= 6


def test_as_root_the_hosts_sys_is_mounted_as_strictly_as_a_new_one():
    only = r"full, defaults.* openat2\(/sys\) #1, EPERM"
    assert soak("faults --caller=root", "--only", only)("failed calls: hutch carried on") == 1


def test_as_root_a_kill_leaves_nothing_and_loses_nothing():
    only = r"(cp|snapshot): .* (linkat|renameat2?|syncfs)\("
    assert (
        soak("kills --caller=root --story=write --story=snapshot --count=3", "--only", only)(
            "kills"
        )
        >= 5
    )


def test_as_root_a_child_that_is_killed_while_its_layers_are_made_can_be_resumed():
    only = r"hutch's child .* fch(own|mod)at\(sandboxes/child\)"
    assert soak("kills --caller=root --story=fork --count=4", "--only", only)("kills") >= 4


def test_as_root_a_kill_of_the_keeper_while_it_ends_a_sandbox_leaves_no_process():
    keeper = r"hutch-init \(run\.\d+\) (kill|pidfd_send_signal|shutdown|waitid)\(.* #1$"
    done = soak("kills --caller=root --story=run_confined --count=4", "--only", keeper)
    assert done("kills") >= 2
