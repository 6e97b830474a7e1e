from imgbuild.image.log import open_log
from imgbuild.progress import Progress

MOUNTS = "--network=none --mount=type=bind,source=layer.sh,target=/layer.sh    "


def test_a_builds_progress_says_what_it_is_doing_and_its_log_keeps_every_word(tmp_path):
    shown_after = {
        f"#7 [environment  3/12] RUN {MOUNTS} . /layer.sh     && unzip -q a.whl": (
            "[environment  3/12] unzip -q a.whl"
        ),
        f"#8 [forge 3/3] RUN {MOUNTS} uv pip install --quiet": "[forge 3/3] uv pip install --quiet",
        "#8 62.20 1 of 49 units done": "1 of 49 units done",
        "#8 62.21": "1 of 49 units done",
        "#9 exporting layers 282.6s done": "exporting layers 282.6s done",
    }
    progress = Progress()
    with open_log(tmp_path / "build.log", progress) as log:
        for line, shown in shown_after.items():
            log.write_from_buildkit(line)
            assert progress._latest == shown
        assert log.lines() == list(shown_after)
