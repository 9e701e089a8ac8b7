"""An image's ENV, WORKDIR, USER, ENTRYPOINT and CMD, under the options that override them."""

import json
import uuid

import pytest
from harness import wait_until


@pytest.fixture
def image_with(each_hutch):
    """The default image under a new name, with a config."""
    images = each_hutch.home / "images"
    path = images / f"config-{uuid.uuid4().hex[:10]}.json"

    def make(**config):
        record = json.loads((images / "debian.json").read_text())
        path.write_text(json.dumps(record | {"config": config}))
        path.chmod(0o644)
        return "--image", path.stem

    yield make
    path.unlink()


def test_variables_directory_and_user_apply_unless_an_option_is_given(each_hutch, image_with):
    image = image_with(Env=["A=1", "B=2", "PATH=/bin:/x"], WorkingDir="/made/here", User="nobody")
    show = ("--", "sh", "-c", "echo $A $B $PATH $PWD $(id -un)")
    assert each_hutch("run", *image, *show).stdout == "1 2 /bin:/x /made/here nobody\n"
    options = ("-e", "B=3", "-w", "/tmp", "-u", "root")
    assert each_hutch("run", *image, *options, *show).stdout == "1 3 /bin:/x /tmp root\n"

    box = each_hutch.start(*image)
    each_hutch.names.append(child := each_hutch("fork", box.name).stdout.strip())
    assert each_hutch("exec", child, *show).stdout == "1 2 /bin:/x /made/here nobody\n"


@pytest.mark.parametrize("each_hutch", ["single"], indirect=True)
def test_entrypoint_and_cmd_follow_dockers_rules(each_hutch, image_with):
    image = image_with(Entrypoint=["echo", "entry"], Cmd=["default"])
    for words, printed in [
        ((), "entry default\n"),
        (("--", "given"), "entry given\n"),
        (("--entrypoint", "echo"), "\n"),
        (("--entrypoint", "", "--", "echo", "bare"), "bare\n"),
    ]:
        assert each_hutch("run", *image, *words).stdout == printed


@pytest.mark.parametrize("each_hutch", ["single"], indirect=True)
def test_start_runs_the_images_command_only_as_a_service(each_hutch, image_with):
    image = image_with(Entrypoint=["touch"], Cmd=["/ran"])
    assert each_hutch.start(*image).info["command"] == []
    box = each_hutch.start(*image, "--service")
    wait_until(lambda: box.run("test -e /ran")["exit_code"] == 0)
    assert "no command for --service" in each_hutch("start", "--service", status=125).stderr


@pytest.mark.parametrize("each_hutch", ["single"], indirect=True)
def test_a_bad_config_names_the_option_that_overrides_it(each_hutch, image_with):
    image = image_with(User="a:b:c")
    assert "give --user" in each_hutch("run", *image, "--", "true", status=125).stderr
    each_hutch("run", *image, "-u", "root", "--", "true")
