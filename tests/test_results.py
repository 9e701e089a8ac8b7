"""What `hutch run` leaves behind: --copy-out and --report, under the policy for CI."""

import json
import os
import signal
import stat
import subprocess

import pytest
from harness import SLOWNESS, wait_until
from limits_kit import MIB, hold

# A level, and who calls: root has cgroups, and the other has watchdogs.
SETTINGS = ["full-single", "full-root", "confined-single", "confined-root"]


class Job:
    """Runs scripts in a checkout, from a folder that takes the results."""

    def __init__(self, hutch, level):
        self.hutch, self.level = hutch, level
        self.checkout, self.here = hutch.folder({"source": "as committed\n"}), hutch.folder()
        if level == "full":
            self.options = ["--policy", "ci", "-v", f"{self.checkout}:/work:overlay", "-w", "/work"]
        else:
            self.options = ["--level", level, "-v", f"{self.checkout}:{self.checkout}"]
            self.options += ["-w", self.checkout]

    def words(self, *words):
        return ["run", "--image", "host", *self.options, "--report", "report.json", *words]

    def call(self, *words, status=0, **options):
        """Returns the report, which must agree with the exit status."""
        self.done = self.hutch(*self.words(*words), cwd=self.here, status=status, **options)
        assert self.report()["status"] == self.done.returncode
        return self.report()

    def run(self, script, *options, **checks):
        return self.call(*options, "--", "sh", "-c", script, **checks)

    def run_until_limit(self, limit, script, *options):
        """Ends the job once hutch has seen it hit the limit, unless that has ended it."""
        name = self.hutch.new_name()
        words = self.words("--name", name, *options, "sh", "-c", script)

        def is_hit():
            return f'"limit":"{limit}"' in self.hutch("logs", "--json", name, status=None).stdout

        with self.hutch.popen(*words, cwd=self.here) as run:
            wait_until(lambda: run.poll() is not None or is_hit(), 30)
            self.hutch("stop", "--timeout", "0", name, status=None)
            run.wait(60 * SLOWNESS)
        return self.report()

    def report(self):
        return json.loads((self.here / "report.json").read_text())


@pytest.fixture(params=SETTINGS)
def each_job(request, caller):
    level, kind = request.param.split("-")
    return Job(caller(kind, debian=False), level)


@pytest.fixture
def job(caller):
    return Job(caller("single", debian=False), "full")


def ending(report):
    return report["outcome"], report["exit_code"]


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_job_changes_no_file_of_the_checkout_and_sees_no_variable_of_the_host(job):
    script = "echo changed >source; mkdir dist; cp source dist; env"
    job.run(script, "--copy-out", "dist:made/on/the/way", env={"TOKEN": "s3cret"})
    assert "s3cret" not in job.done.stdout
    assert names(job.checkout) == ["source"]
    assert (job.checkout / "source").read_text() == "as committed\n"
    assert (job.here / "made/on/the/way/source").read_text() == "changed\n"
    job.run("env", "-e", "TOKEN", env={"TOKEN": "s3cret"})
    assert "s3cret" in job.done.stdout


@pytest.mark.parametrize("code", [0, 3, 124, 125, 127])
def test_a_commands_own_status_is_never_taken_for_hutchs(each_job, code):
    report = each_job.run(f"echo log >log; exit {code}", "--copy-out", "log:log", status=code)
    assert ending(report) == ("exited", code)
    assert (report["error"], report["limits_hit"], report["level"]) == (None, [], each_job.level)
    assert report["copies"] == [
        {"source": "log", "target": "log", "bytes": 4, "left_out": 0, "error": None}
    ]
    assert (each_job.here / "log").read_text() == "log\n"


@pytest.mark.parametrize(
    "options",
    [
        ["--image", "missing"],
        ["--memory", "lots"],
        ["--policy", "missing"],
        ["-v", "/missing:/v"],
        ["-w", "/proc/missing"],
        ["--copy-out", "no-colon"],
        ["--copy-out", "a:"],
        ["--copy-out", "a:~/b"],
        ["--copy-out", "a:/proc/missing/b"],
        ["--copy-out-limit", "lots"],
    ],
    ids=" ".join,
)
def test_a_run_that_cannot_start_replaces_the_last_report_with_its_error(job, options):
    job.run("true")
    report = job.run("echo ran", *options, status=125)
    assert ending(report) == ("hutch_error", None)
    assert report["error"]["message"] in job.done.stderr
    assert job.done.stdout == ""


def test_a_missing_program_is_neither_hutchs_failure_nor_an_exit(job):
    report = job.call("missing", status=127)
    assert (*ending(report), report["error"]["kind"]) == ("not_runnable", None, "not_found")


def test_files_are_copied_after_a_timeout(each_job):
    # What is copied is there from the start, so a slow machine cannot lose a race with the timeout.
    options = ["--timeout", "0.3", "--copy-out", "source:kept"]
    report = each_job.run("trap '' TERM; sleep 777", *options, status=124)
    assert (*ending(report), report["limits_hit"]) == ("timed_out", None, ["timeout"])
    assert report["seconds"] >= 0.3
    assert (each_job.here / "kept").read_text() == "as committed\n"


@pytest.mark.parametrize("how", ["signal", "stop"])
def test_files_are_copied_when_the_job_is_cancelled(each_job, how):
    hutch, name = each_job.hutch, each_job.hutch.new_name()
    script = "trap '' TERM; echo log >log; echo ready; exec sleep 777"
    words = each_job.words("--name", name, "--copy-out", "log:log", "sh", "-c", script)
    with hutch.popen(*words, cwd=each_job.here, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"ready\n"
        if how == "signal":
            run.send_signal(signal.SIGINT)
        else:
            hutch("rm", "-f", name)
        run.wait(60 * SLOWNESS)
    assert ending(each_job.report()) == {"signal": ("exited", 130), "stop": ("stopped", None)}[how]
    assert (each_job.here / "log").read_text() == "log\n"


def test_files_are_copied_after_a_kill_for_memory(each_job):
    script = f"echo log >log; exec {hold(120, then='sleep 777')}"
    report = each_job.run(script, "--memory", "64m", "--copy-out", "log:log", status=137)
    assert (report["limits_hit"], report["oom_kills"]) == (["memory"], 1)
    assert report["memory_peak"] > 60 * MIB
    assert (each_job.here / "log").read_text() == "log\n"


@pytest.mark.parametrize("kind", ["single", "root"])
def test_files_are_copied_when_a_tmpfs_still_holds_all_the_memory(caller, kind):
    job = Job(caller(kind, debian=False), "full")
    script = "seq 300000 >/tmp/log; head -c 60M /dev/zero >/tmp/full; exec sleep 777"
    report = job.run_until_limit("memory", script, "--memory", "48m", "--copy-out", "/tmp/log:log")
    assert report["limits_hit"] == ["memory"]
    assert (job.here / "log").read_text().split()[-1] == "300000"


def test_files_are_copied_when_no_process_could_be_made(each_job):
    crowd = "for (1 .. 20) { (fork // last) or last } sleep 777"
    options = ["--pids", "8", "--disk", "none", "--copy-out", "log:log"]
    report = each_job.run_until_limit("pids", f"echo log >log; exec perl -e '{crowd}'", *options)
    assert report["limits_hit"] == ["pids"]
    assert (each_job.here / "log").read_text() == "log\n"


def test_files_are_copied_after_the_disk_limit(job):
    script = "echo log >log; exec perl -e 'open F, \">big\"; syswrite F, 1 x 9e6; sleep 777'"
    report = job.run(script, "--disk", "2m", "--copy-out", "log:log", status=137)
    assert report["limits_hit"] == ["disk"]
    assert (job.here / "log").read_text() == "log\n"


def test_no_process_changes_a_file_while_it_is_copied(each_job):
    """The writer takes a new pid at every step, so that a list of processes is soon stale."""
    writer = """open F, ">>count"; while (++$n < 3000) { syswrite F, "x"; exit if fork }"""
    script = f"seq 500000 >slow; setsid -f perl -e '{writer}'; until [ -s count ]; do :; done"
    copies = ["--copy-out", "count:first", "--copy-out", "slow:slow", "--copy-out", "count:second"]
    each_job.run(script, *copies)
    assert (each_job.here / "first").read_text() == (each_job.here / "second").read_text() != ""


def test_the_report_has_the_peak_of_memory_and_the_cpu_time(each_job):
    spin = "1 while (times)[0] + (times)[1] < 0.3"
    report = each_job.run(f"{hold(40, then='')}; perl -e '{spin}'")
    assert 40 * MIB < report["memory_peak"] < 200 * MIB
    assert 0.29 <= report["cpu_seconds"] <= report["seconds"] * os.cpu_count()


def test_a_run_with_no_limit_is_measured_too(job):
    job.options = []
    assert job.run(hold(40, then=""))["memory_peak"] > 40 * MIB


def test_a_link_is_copied_only_if_it_stays_in_the_copy(each_job):
    kept = {"sub/up": "../file", "same": "./file", "down": "sub//up", "sub/top": "..", "loose": "x"}
    left_out = {
        "absolute": "/etc/passwd",
        "parent": "..",
        "sub/far": "../../source",
        "round": "../dist/file",
        "dots": "./../source",
        "chained": "sub/top/../source",
    }
    script = "mkdir -p dist/sub; cd dist; echo hi >file; mkfifo pipe"
    script += "".join(f"; ln -s {to} {name}" for name, to in (kept | left_out).items())
    [copy] = each_job.run(script, "--copy-out", "dist:out")["copies"]
    assert names(each_job.here / "out") == sorted(["file", "sub", *kept])
    assert (each_job.here / "out/down").read_text() == "hi\n"
    assert (copy["left_out"], copy["error"]) == (len(left_out) + 1, None)
    assert all(f"left out out/{name}: " in each_job.done.stderr for name in [*left_out, "pipe"])


def test_many_entries_that_are_left_out_do_not_flood_the_log(job):
    job.run("mkdir d; cd d; mkfifo $(seq 100)", "--copy-out", "d:d")
    assert job.done.stderr.count("left out") == 11
    assert "left out 90 more" in job.done.stderr


def test_a_source_that_is_itself_a_link_is_refused(job):
    [copy] = job.run("ln -s /etc dist", "--copy-out", "dist:out", status=125)["copies"]
    assert copy["error"]["kind"] == "bad_link"
    assert names(job.here) == ["report.json"]


def test_a_link_on_the_way_to_the_source_reaches_no_file_of_the_host(each_job):
    secret = each_job.hutch.folder({"key": "s3cret"})
    copies = ["--copy-out", "dist/key:key", "--copy-out", "dist/.:all"]
    each_job.run(f"ln -sfn {secret} dist", *copies, status=125)
    assert names(each_job.here) == ["report.json"]
    each_job.run(f"ln -sfn {secret} dist", *copies, "-v", f"{secret}:{secret}:ro")
    assert (each_job.here / "key").read_text() == "s3cret"


def test_files_are_copied_after_the_working_directory_is_gone(job):
    job.options = ["-w", "/srv"]
    job.run("echo log >/tmp/log; rmdir /srv", "--copy-out", "/tmp/log:log")
    assert (job.here / "log").read_text() == "log\n"


def test_copies_have_ordinary_modes(job):
    job.options = []
    script = (
        "mkdir -p /d/sealed; cd /d; touch tool; chmod 6777 tool; chmod 3500 sealed; stat -c %a *"
    )
    job.run(script, "--copy-out", "/d:d")
    assert job.done.stdout.split() == ["3500", "6777"]
    modes = [stat.S_IMODE((job.here / "d" / name).stat().st_mode) for name in ("sealed", "tool")]
    assert modes == [0o700, 0o755]


def test_the_limit_covers_all_copies_and_counts_holes_and_empty_files(each_job):
    script = "truncate -s 600k a b; truncate -s 1T huge; mkdir many; cd many; touch $(seq 300)"
    sources = ["a", "b", "huge", "source", "many"]
    copies = [word for name in sources for word in ("--copy-out", f"{name}:out/")]
    report = each_job.run(script, "--copy-out-limit", "1m", *copies, status=125)
    assert ending(report) == ("exited", 0)
    failures = [copy["error"] and copy["error"]["kind"] for copy in report["copies"]]
    assert failures == [None, "too_large", "too_large", None, "too_large"]
    assert "raise --copy-out-limit" in each_job.done.stderr
    assert sorted(os.listdir(each_job.here / "out")) == ["a", "many", "source"]
    assert len(os.listdir(each_job.here / "out/many")) < 110


def test_there_is_a_limit_unless_it_is_lifted(job):
    job.run("truncate -s 1025m big", "--copy-out", "big:big", status=125)
    assert "1 GiB" in job.done.stderr.replace(".0", "")
    job.run("seq 9 >small", "--copy-out", "small:small", "--copy-out-limit", "none")


@pytest.mark.parametrize(("code", "status"), [(0, 125), (3, 3)])
def test_a_missing_source_fails_only_a_run_that_had_succeeded(job, code, status):
    copies = ["--copy-out", "missing:a", "--copy-out", "source:b"]
    report = job.run(f"exit {code}", *copies, status=status)
    assert ending(report) == ("exited", code)
    assert report["copies"][0]["error"]["kind"] == "not_found"
    assert names(job.here) == ["b", "report.json"]


def test_no_result_is_written_through_a_link_that_a_checkout_holds(job):
    victim = job.hutch.folder({"file": "mine"})
    for name, target in {"folder": "", "file": "file", "report.json": "file"}.items():
        (job.here / name).symlink_to(victim / target)
    for target in ("folder/new", "folder/", "folder", "file"):
        job.run("true", "--copy-out", f"source:{target}", status=125)
        assert "symbolic link" in job.done.stderr
    refused = job.hutch("run", "--report", "folder/new", "true", cwd=job.here, status=125)
    assert "symbolic link folder" in refused.stderr
    assert (names(victim), (victim / "file").read_text()) == (["file"], "mine")
    job.run("true", "--copy-out", f"source:{victim}/new")


def test_a_command_with_a_writable_volume_cannot_forge_or_redirect_results(job):
    victim = job.hutch.folder()
    script = f"cd /h; rm report.json; ln -s {victim}/a report.json; rmdir out; ln -s {victim} out"
    options = ["-v", f"{job.here}:/h", "--copy-out", "source:out/b"]
    assert job.run(script, *options, status=125)["copies"][0]["error"]["kind"] == "bad_link"
    assert names(victim) == []


def test_the_report_can_go_to_a_descriptor_that_the_command_does_not_get(job):
    line = '"$0" run --image host --report /dev/fd/3 sh -c "echo forged >&3" 3>&1 >&2'
    done = job.hutch.host("sh", "-c", line, job.hutch.program, status=2)
    assert ending(json.loads(done.stdout)) == ("exited", 2)
    for path in ("/dev/fd/9", "/dev/null", "", "folder/"):
        assert "--report" in job.hutch("run", "--report", path, "true", status=125).stderr
