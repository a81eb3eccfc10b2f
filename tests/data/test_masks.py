"""Masks as people save them, and how they follow their images."""

import jax
import numpy as np
import pytest
from PIL import Image
from support import load_data, save

import capsjax
from capsjax import CapsjaxError
from capsjax.data.augment import augment, augment_mask
from capsjax.data.formats.masks import IGNORED, MaskFile, code_of, mask_image

COUNT = 8
COLOURS = np.array([(0, 0, 0), (0, 200, 0), (250, 0, 0)], np.uint8)


def drawn(index, classes=2):
    mask = np.zeros((24, 32), np.uint8)
    mask[4 : 12 + index, 8:16] = 1
    mask[14:22, 20 : 24 + index] = classes - 1
    return mask


def with_palette(mask, colours):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def write_set(root, draw=Image.fromarray, classes=2, image="images/{}.png", mask="masks/{}.png"):
    for index in range(COUNT):
        own = drawn(index, classes)
        for pattern, picture in ((image, Image.fromarray(80 * own + 20)), (mask, draw(own))):
            file = root / pattern.format(index)
            file.parent.mkdir(parents=True, exist_ok=True)
            picture.save(file)
    return root


def loaded(path, **keys):
    overrides = {"data.path": str(path), "data.test_fraction": 0.0, "data.validation_fraction": 0.0}
    return load_data(capsjax.load_config("segmentation", overrides | keys))


def of_masks(masks, **keys):
    images = np.random.default_rng(0).integers(256, size=masks.shape[:3], dtype=np.uint8)
    keys = {"data": {"test_fraction": 0.0, "validation_fraction": 0.0, **keys}}
    return load_data(capsjax.load_config("segmentation", keys), (images, masks))


def assert_as_drawn(data, classes=2):
    np.testing.assert_array_equal(data.train.labels, [drawn(x, classes) for x in range(COUNT)])
    np.testing.assert_array_equal(data.train.images[..., 0], 80 * data.train.labels + 20)


SAVERS = {
    "0 and 1": (2, Image.fromarray),
    "0 and 255": (2, lambda x: Image.fromarray(255 * x)),
    "one bit": (2, lambda x: Image.fromarray(x > 0)),
    "white in RGB": (2, lambda x: Image.fromarray(255 * x).convert("RGB")),
    "1 in some, 255 in others": (2, lambda x: Image.fromarray(x * (255 if x[13, 8] else 1))),
    "opacity alone": (2, lambda x: Image.fromarray(np.dstack([0 * x] * 3 + [255 * x]))),
    "white first in a palette": (2, lambda x: with_palette(1 - x, [(255,) * 3, (0,) * 3])),
    "16 bits": (3, lambda x: Image.fromarray(1000 * x.astype(np.uint16))),
    "palette": (3, lambda x: with_palette(x, COLOURS[[0, 2, 1]])),
    "red first in a palette": (2, lambda x: with_palette(1 - x, COLOURS[[2, 0]])),
    "colours": (3, lambda x: Image.fromarray(COLOURS[x])),
    "a palette for each file": (
        3,
        lambda x: with_palette(2 - x, COLOURS[::-1]) if x[13, 8] else with_palette(x, COLOURS),
    ),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_every_way_of_saving_gives_the_same_masks_and_is_written_back(kind, tmp_path):
    classes, draw = SAVERS[kind]
    data = loaded(write_set(tmp_path, draw, classes))
    assert_as_drawn(data, classes)
    mask_image(drawn(3, classes), data.task.masks.codes).save(tmp_path / "again.png")
    again = data.task.masks.indices(MaskFile(tmp_path / "again.png"))
    np.testing.assert_array_equal(again, drawn(3, classes))


def test_written_masks_hold_the_values_of_training():
    for values in ([0, 255], [0, 7]):
        assert np.asarray(mask_image(np.array([[0, 1]]), values)).tolist() == [values]
    assert np.asarray(mask_image(np.array([[1]]), [0, code_of("#ff8000")])).tolist() == [
        [[255, 128, 0]]
    ]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("set/images/{}.png", "set/masks/{}.tif"),
        ("train/images/{}.png", "train/labels/{}.png"),
        ("images/train/img_{}.png", "annotations/train/mask_{}.png"),
        ("train/{}.png", "train_masks/{}_mask.png"),
        ("patient/scan{}.png", "patient/scan{}_mask.png"),
        ("case{}/images/slice.png", "case{}/masks/slice.png"),
        ("imagesTr/scan_{}_0000.png", "labelsTr/scan_{}.png"),
        ("VOC/JPEGImages/{}.png", "VOC/SegmentationClass/{}.png"),
        ("training/images/{}_training.tif", "training/1st_manual/{}_manual1.gif"),
    ],
)
def test_layouts(image, mask, tmp_path):
    assert_as_drawn(loaded(write_set(tmp_path, image=image, mask=mask)))


def test_drives_other_folders_are_the_field_of_view_and_a_second_opinion(tmp_path):
    write_set(tmp_path, image="images/{}_test.tif", mask="1st_manual/{}_manual1.gif")
    view = np.full((24, 32), 255, np.uint8)
    view[:2] = 0
    for index in range(COUNT):
        save(view, tmp_path / f"mask/{index}_test_mask.gif")
        save(drawn(7 - index), tmp_path / f"2nd_manual/{index}_manual2.gif")
    for folder, order in ((None, range(COUNT)), ("2nd_manual", range(COUNT)[::-1])):
        labels = loaded(tmp_path, **{"data.mask_folder": folder}).train.labels
        np.testing.assert_array_equal(labels, [np.where(view, drawn(x), IGNORED) for x in order])


def test_vocs_lists_give_the_splits_and_its_other_images_are_skipped(tmp_path):
    write_set(tmp_path, image="JPEGImages/{}.jpg", mask="SegmentationClass/{}.png")
    write_set(tmp_path, image="JPEGImages/x{}.jpg", mask="SegmentationObject/{}.png")
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets/Segmentation/val.txt").write_text("6\n7\n")
    data = loaded(tmp_path)
    np.testing.assert_array_equal(data.validation.labels, [drawn(6), drawn(7)])
    assert len(data.train.labels) == 6


def test_nnunets_channels_are_joined(tmp_path):
    write_set(tmp_path, image="imagesTr/s{}_0000.png", mask="labelsTr/s{}.png")
    for index in range(COUNT):
        save(200 - drawn(index), tmp_path / f"imagesTr/s{index}_0001.png")
    assert_as_drawn(data := loaded(tmp_path))
    np.testing.assert_array_equal(data.train.images[..., 1], 200 - data.train.labels)


@pytest.mark.parametrize(
    ("values", "background", "is_clear"),
    [
        (np.uint8([2, 1, 3]), "2", True),
        (np.uint8([(68, 1, 84), (253, 231, 37), (253, 231, 37)]), "#440154", True),
        (np.uint8([255, 0, 0]), "255", False),
    ],
)
def test_another_background_is_found_or_asked_for(values, background, is_clear, tmp_path):
    write_set(tmp_path, lambda x: Image.fromarray(values[x]), 3)
    if not is_clear:
        with pytest.raises(CapsjaxError, match=r"data.background"):
            loaded(tmp_path)
    data = loaded(tmp_path, **{"data.background": None if is_clear else background})
    assert data.task.background == background
    objects = data.task.foreground[data.train.labels]
    np.testing.assert_array_equal(objects, [drawn(x, 3) > 0 for x in range(COUNT)])
    assert loaded(tmp_path, **{"data.background": "none"}).task.foreground.all()


@pytest.mark.parametrize("ink", [(255, 255, 255), (200, 0, 0)])
def test_smoothed_edges_are_no_classes(ink):
    rows, columns = np.indices((48, 48))
    discs = [np.hypot(rows - 20 - x, columns - 23) < 14 for x in range(4)]
    shares = np.reshape(discs, (4, 24, 2, 24, 2)).mean((2, 4))
    masks = np.uint8(np.rint(shares[..., None] * ink))
    assert len(of_masks(masks, smoothed=False).class_names) == 5
    assert (of_masks(masks).train.labels == (shares > 0.5))[shares != 0.5].all()
    masks[:, :2, :4] = 0, 0, 90  # a third class
    masks[:, 1:3, 4:9] = 0, 0, 90
    with pytest.raises(CapsjaxError, match=r"nearest neighbour.*data.smoothed"):
        of_masks(masks)


@pytest.mark.parametrize(
    ("orientation", "turns", "stored", "key"),
    [(6, -1, True, None), (6, -1, False, None), (3, 2, True, "stored"), (3, 2, False, "upright")],
)
def test_a_mask_follows_its_images_exif_rotation(orientation, turns, stored, key, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    for index in range(COUNT):
        save(80 * drawn(index) + 20, tmp_path / f"images/{index}.png", exif=exif)
        save(np.rot90(drawn(index), 0 if stored else turns), tmp_path / f"masks/{index}.png")
    if key:
        with pytest.raises(CapsjaxError, match=r"EXIF.*data.mask_orientation"):
            loaded(tmp_path)
    data = loaded(tmp_path, **{"data.mask_orientation": key})
    np.testing.assert_array_equal(data.train.labels[3], np.rot90(drawn(3), turns))
    np.testing.assert_array_equal(data.train.images[..., 0], 80 * data.train.labels + 20)


def test_the_data_alone_can_say_that_it_has_masks(tmp_path):
    write_set(tmp_path)
    rows = "".join(f"{x},{x},{x // 2}\n" for x in range(COUNT))
    (tmp_path / "list.csv").write_text("path,mask,group\n" + rows)
    masks = np.array([drawn(x) for x in range(COUNT)])
    np.savez(tmp_path / "plain.npz", x_train=80 * masks + 20, y_train=masks.astype(float))
    np.savez(tmp_path / "one_hot.npz", images=80 * masks + 20, masks=np.eye(2)[masks])
    for name in ("", "list.csv", "plain.npz", "one_hot.npz"):
        assert_as_drawn(loaded(tmp_path / name, task=None))


def test_blurred_black_and_white_is_cut_at_half_and_other_blur_is_refused(tmp_path, capsys):
    write_set(tmp_path / "a", SAVERS["0 and 255"][1], mask="masks/{}.jpg")
    assert_as_drawn(loaded(tmp_path / "a"))
    assert "blurred masks" in capsys.readouterr().err
    write_set(tmp_path / "b", SAVERS["colours"][1], 3, mask="masks/{}.jpg")
    write_set(tmp_path / "c", lambda x: Image.fromarray(120 * x), 3, mask="masks/{}.jpg")
    for name in "bc":
        with pytest.raises(CapsjaxError, match=r"^The masks have .* If they are blurred, save"):
            loaded(tmp_path / name)


def test_a_missing_or_mis_sized_mask_is_named(tmp_path):
    write_set(tmp_path)
    Image.new("L", (32, 23)).save(tmp_path / "masks" / "5.png")
    with pytest.raises(CapsjaxError, match=r"masks/5\.png is 23x32, and its image .* is 24x32"):
        loaded(tmp_path)
    (tmp_path / "masks" / "5.png").unlink()
    with pytest.raises(CapsjaxError, match=r"images/5\.png has no mask"):
        loaded(tmp_path)


def test_a_missing_mask_is_not_replaced_by_a_namesake(tmp_path):
    write_set(tmp_path, image="case{}/images/slice.png", mask="case{}/masks/slice.png")
    (tmp_path / "case3" / "masks" / "slice.png").unlink()
    with pytest.raises(CapsjaxError, match=r"case3/images/slice\.png has no mask"):
        loaded(tmp_path)


def test_a_void_value_is_no_class_unless_the_config_says_so():
    masks = np.kron([[[0, 1, 255], [2, 255, 0], [0, 0, 0]]] * 2, np.ones((3, 3), int))
    assert of_masks(masks).task.values == {"0": "0", "1": "1", "2": "2", "255": None}
    assert of_masks(masks, ignore_label="none").class_names == ("0", "1", "2", "255")
    assert len(of_masks(np.where(masks == 2, 100, masks * (masks > 1))).class_names) == 3
    labels = of_masks(masks, ignore_label="1").train.labels
    assert labels[0, :6:3, ::3].tolist() == [[0, IGNORED, 2], [1, 2, 0]]
    with pytest.raises(CapsjaxError, match=r"value -1.*ignore_label"):
        of_masks(masks - 1)
    with pytest.raises(CapsjaxError, match="has the value 7, and the plan's are 0, 1, 2, 255"):
        of_masks(masks).task.masks.indices(masks[0] + 7 * (masks[0] == 0))


def test_a_mask_is_resized_with_its_image_and_gains_no_class(tmp_path):
    write_set(tmp_path, lambda x: Image.fromarray(100 * x), 3)
    data = loaded(tmp_path, **{"data.image_size": (72, 96)})
    np.testing.assert_array_equal(data.train.labels[2], np.kron(drawn(2, 3), np.ones((3, 3))))


def test_a_mask_moves_with_its_image_and_is_never_interpolated():
    mask = 2 * drawn(4)
    amounts = {"shift": 5, "rotate": 40.0, "zoom": 0.3, "flip": True}

    @jax.jit
    @jax.vmap
    def both(key):
        image = augment(key, np.float32(mask[..., None] + 1) / 3, **amounts)
        return image[..., 0], augment_mask(key, mask, **amounts, brightness=0.5, noise=1.0)

    images, masks = map(np.asarray, both(jax.random.split(jax.random.key(0), 6)))
    assert set(np.unique(masks)) == {0, 2, IGNORED} and (masks != mask).mean() > 0.2
    assert (masks[images > 0.999] == 2).all() and (masks[images == 0] == IGNORED).all()
    assert (masks[abs(images - 1 / 3) < 1e-6] == 0).all()
