import pytest

from tcfm.perception.calibration.pose_csv import read_poses


@pytest.mark.parametrize("preamble", ["sep=;", "Poses, by image, cell 2"])
def test_pose_csv_header_may_follow_preamble(tmp_path, preamble):
    (tmp_path / "poses.csv").write_text(f"{preamble}\nimage;x;y;z;qx;qy;qz;qw\n0.png;0,5;0;0,3;0;0;0;1\n")
    assert read_poses(tmp_path / "poses.csv")["0.png"][:3, 3].tolist() == [0.5, 0, 0.3]
