import gzip

import numpy as np
import pytest
import SimpleITK as sitk

from scripts.experiments.tubetk import Tube, rasterise, read_tubes, total_length
from vesselflow.errors import InputError
from vesselflow.evaluation import dice

SCENE = """ObjectType = Scene
NDims = 3
NObjects = 2
ObjectType = Group
ID = 7
TransformMatrix = 0 -2 0 2 0 0 0 0 2
Offset = 100 0 0
EndGroup =
ObjectType = Tube
ID = 1
ParentID = 7
Offset = 0 0 1
ElementSpacing = 0.5 0.5 2
PointDim = id r x y z
NPoints = 2
Points =
-1 3 2 4 1
-1 1 8 12 1
"""


@pytest.mark.parametrize(("name", "pack"), [("a.tre", bytes), ("a.tre.gz", gzip.compress)])
def test_spacing_then_own_then_parent_transform(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(SCENE.replace("\n", "\r\n").encode("utf-8-sig")))
    (tube,) = read_tubes(tmp_path / name)
    np.testing.assert_allclose(tube.points, [[96, 2, 6], [88, 8, 6]])
    np.testing.assert_allclose(tube.radii, [3, 1])
    assert total_length([tube, tube]) == pytest.approx(20)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-1 1 8 12 1\n", "", "line 9: has 5 numbers, not 2 points"),
        ("NObjects = 2", "NObjects = 3", "2 of its 3 objects"),
        ("\nID = 7", "\nID = 7\nParentID = 1", "circle"),
        ("id r x", "id q x", "PointDim"),
        ("NPoints", "BinaryData = True\nNPoints", "binary"),
        ("8 12", "8 nan", "not finite"),
        ("= Tube", "= Blob", "holds no"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, cause):
    (tmp_path / "a.tre").write_text(SCENE.replace(old, new))
    with pytest.raises(InputError, match=rf"a\.tre.*{cause}"):
        read_tubes(tmp_path / "a.tre")


def test_exact_spheres_on_a_turned_grid():
    grid = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat64, (20, 24, 9), (5, -3, 1), (0.5, 0.6, 1.5), (0, -1, 0, 1, 0, 0, 0, 0, 1)
    )
    tube = Tube(np.array([[0.1, 1.3, 6.2], [4.7, -2.9, 1.4], [-3, 2, 7.1]]), np.array([3.1, 2.2, 0.1]))
    distances = np.linalg.norm(sitk.GetArrayFromImage(grid)[..., None, :] - tube.points, axis=-1)
    mask = rasterise(
        [tube], (9, 24, 20), (1.5, 0.6, 0.5), origin=grid.GetOrigin(), direction=grid.GetDirection(), exact=True
    )
    assert mask.sum() > 200
    np.testing.assert_array_equal(mask, (distances <= tube.radii).any(-1))


def test_a_point_without_radius_still_sets_its_voxel():
    mask = rasterise([Tube(np.array([[3.1, 2.0, 0.9]]), np.zeros(1))], (4, 5, 6), (1, 1, 1))
    assert np.argwhere(mask).tolist() == [[1, 2, 3]]


def test_subject_003_matches_the_published_mask(real_data):
    folder = real_data("TubeTK")
    given = sitk.ReadImage(folder / "labels-003.nii.gz")
    truth = sitk.GetArrayFromImage(given)
    tubes = read_tubes(folder / "Normal003_VascularNetwork_rebuilt.tre.gz")
    assert len(tubes) == 319
    assert dice(rasterise(tubes, truth.shape, given.GetSpacing()[::-1]), truth) >= 0.98


def test_length_of_one_period_of_a_sine(real_data):
    assert total_length(read_tubes(real_data("TubeTK") / "SinusTube_test0.tre")) == pytest.approx(7.6404, abs=0.01)
