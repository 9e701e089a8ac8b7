"""hutch.images."""

import pytest

import hutch
from hutch import Sandbox, images


def test_an_image_is_built_saved_loaded_tagged_and_removed(local, tmp_path):
    built, loaded, tagged = (local.new_name() for _ in range(3))
    (tmp_path / "Dockerfile").write_text('FROM debian\nARG WORD\nRUN echo "$WORD" >/word\n')
    images.build(tmp_path, built, build_args={"WORD": "a b"}, net="none", no_cache=True)
    with Sandbox(built) as box:
        assert box.read("/word") == "a b\n"

    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY Dockerfile /\n")
    images.build(tmp_path, built)
    images.save(built, tmp_path / "saved.tar")
    images.load(tmp_path / "saved.tar", loaded)
    images.tag(loaded, tagged)
    with Sandbox(tagged) as box:
        assert box.read("/Dockerfile").startswith("FROM scratch")
    for name in (built, loaded, tagged):
        images.remove(name)
    assert not {built, loaded, tagged} & {image["name"] for image in images.list_images()}
    with pytest.raises(hutch.NotFoundError):
        images.remove(built)


def test_a_step_that_fails_is_quoted(local, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM debian\nRUN echo the $((6 * 7))nd cause; exit 3\n")
    with pytest.raises(hutch.HutchError, match="the 42nd cause"):
        images.build(tmp_path, local.new_name(), net="none")
