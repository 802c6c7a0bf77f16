import os

from executor.process import files


def test_a_tree_deeper_than_any_path_is_removed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(100):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
        os.mknod("f" * 255)
    files.remove(tmp_path / ("d" * 200))
    assert os.listdir(tmp_path) == []


def test_removal_enters_locked_folders_and_follows_no_link(tmp_path):
    outside, locked = tmp_path / "outside", tmp_path / "tree/locked"
    (outside / "kept").mkdir(parents=True)
    locked.mkdir(parents=True)
    (locked / "link").symlink_to(outside)
    locked.chmod(0)
    (tmp_path / "link").symlink_to(outside)
    for name in ("tree", "link/", "absent"):
        files.remove(f"{tmp_path}/{name}")
    assert sorted(tmp_path.rglob("*")) == [outside, outside / "kept"]
