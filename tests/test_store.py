"""Where the store is, whose it is, and which ids it maps."""

import json
import os
import stat

import pytest
from tarballs import entry, pack


@pytest.fixture
def fresh(caller):
    return caller("single", debian=False).with_empty_store()


def record_of(hutch):
    return json.loads((hutch.home / "store.json").read_text())


def complaint(hutch, **env):
    return hutch("image", "ls", env=env, status=125).stderr


@pytest.mark.parametrize("kind", ["single", "range", "root"])
def test_each_caller_gets_its_mode_in_a_private_folder(caller, kind):
    hutch = caller(kind, debian=False).with_empty_store()
    hutch.host("mkdir", "-m", "2777", hutch.home)
    hutch("image", "ls", umask=0o277)
    assert stat.S_IMODE(hutch.home.stat().st_mode) == 0o700
    record = record_of(hutch)
    assert record["format"] == 1
    assert record["ids"]["mode"] in ([kind] if kind != "root" else ["shifted", "same-root"])
    hutch("image", "import", "-", "test", input=pack(entry("a")), text=False)


def test_the_mode_can_be_forced_for_a_new_store_only(caller):
    hutch = caller("range", debian=False).with_empty_store()
    assert "single or range" in complaint(hutch, HUTCH_IDS="many")
    hutch("image", "ls", env={"HUTCH_IDS": "single"})
    hutch("image", "ls", env={"HUTCH_IDS": "range"})
    assert record_of(hutch)["ids"]["mode"] == "single"


def test_a_range_that_cannot_be_mapped_gives_one_id_unless_forced(caller):
    hutch = caller("range", debian=False).with_empty_store()
    command = ["setpriv", "--no-new-privs", hutch.program, "image", "ls"]
    assert "no_new_privs" in hutch.host(*command, env={"HUTCH_IDS": "range"}, status=125).stderr
    hutch.host(*command)
    assert record_of(hutch)["ids"]["mode"] == "single"


@pytest.mark.parametrize(
    ("kind", "mapping", "mode"),
    [("single", [], "single"), ("range", ["--map-auto"], "same-root")],
)
def test_root_of_a_container_gets_the_ids_that_it_has(caller, kind, mapping, mode):
    hutch = caller(kind, debian=False).with_empty_store()
    command = ["unshare", "--map-root-user", *mapping, hutch.program, "image"]
    hutch.host(*command, "import", "-", "test", input=pack(entry("a/b", uid=9)), text=False)
    assert record_of(hutch)["ids"]["mode"] == mode
    assert "made by user 0" in complaint(hutch)
    hutch.host(*command, "rm", "test")


def test_a_lost_range_is_explained(caller):
    hutch = caller("range", debian=False).with_empty_store()
    hutch("image", "ls")
    record = record_of(hutch)
    record["ids"]["other_uids"] = 1_900_000_000
    (hutch.home / "store.json").write_text(json.dumps(record))
    failed = hutch("image", "import", "-", "a", input=pack(entry("a")), text=False, status=125)
    assert b"from 1900000000 in /etc/subuid" in failed.stderr


def test_the_place_follows_the_variables(fresh):
    home, data = fresh.folder(), fresh.folder()
    fresh("image", "ls", env={"HUTCH_HOME": "", "HOME": str(home), "XDG_DATA_HOME": "relative"})
    fresh("image", "ls", env={"HUTCH_HOME": "", "HOME": str(home), "XDG_DATA_HOME": str(data)})
    assert (home / ".local/share/hutch/store.json").exists()
    assert (data / "hutch/store.json").exists()
    assert "set HUTCH_HOME" in complaint(fresh, HUTCH_HOME="", HOME="")


def test_a_folder_of_other_files_is_left_alone(fresh):
    folder = fresh.folder({"images/cat.png": "cat"})
    assert "not a hutch store" in complaint(fresh, HUTCH_HOME=str(folder))
    assert os.listdir(folder) == ["images"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o755


def test_a_hutch_installed_in_dot_local_shares_its_folder_with_the_store(fresh):
    home = fresh.folder()
    fresh.host("cp", "-r", fresh.program.parent.parent, home / ".local")
    run = [home / ".local/bin/hutch", "run", "--image", "host", "-v", f"{home}:/h"]
    env = {"HUTCH_HOME": "", "HOME": str(home)}
    assert fresh.host(*run, "ls", "-A", "/h/.local/share/hutch", env=env).stdout == ""
    assert {"policies", "store.json"} <= set(os.listdir(home / ".local/share/hutch"))


def test_a_store_whose_making_was_cut_short_is_finished(fresh):
    folder = fresh.folder({"store.json.new": '{"for', "images/.keep": ""})
    fresh("image", "ls", env={"HUTCH_HOME": str(folder)})
    made = ["images", "layers", "sandboxes", "spent", "store.json", "work"]
    assert sorted(os.listdir(folder)) == made


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"format": 2}', "upgrade hutch"), ('{"format": 1}', "damaged"), ("", "damaged")],
)
def test_an_unknown_record_is_refused_and_kept(fresh, text, expected):
    folder = fresh.folder({"store.json": text})
    assert expected in complaint(fresh, HUTCH_HOME=str(folder))
    assert (folder / "store.json").read_text() == text


def test_the_store_of_another_user_is_refused(caller, fresh):
    root = caller("root", debian=False).with_empty_store()
    root("image", "ls")
    fresh("image", "ls")
    assert "belongs to user 0" in complaint(fresh, HUTCH_HOME=str(root.home))
    assert f"belongs to user {fresh.uid}" in complaint(root, HUTCH_HOME=str(fresh.home))
