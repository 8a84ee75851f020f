"""Data as people save it gives the same result as clean data, or a message that names the cause."""

import numpy as np
import pytest
from PIL import Image

from fewstep_models.data import read
from fewstep_models.errors import FewstepError

POINTS = [[1200.5, -2], [0.25, 4], [-3, 0.001]]


@pytest.fixture
def table(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "points.csv").write_bytes(text.encode(encoding))
        return read(str(tmp_path / "points.csv"))

    return run


@pytest.mark.parametrize(
    "text",
    [
        "1200.5,-2\n0.25,4\n-3,1e-3",
        "\ufeffx,y\r\n1200.5,-2\r\n0.25,4\r\n-3,0.001\r\n\r\n",
        "x,y\r1200.5,-2\r0.25,4\r-3,0.001\r",
        "sep=;\nx;y\n1.200,5;-2\n0,25;4\n-3;0,001\n;\n",
        'My points, 2 columns,\n\n"x","y",\n"1,200.5", −2,\n0.25, 4,\n-3, .001,\n',
        "Survey\n2024\nx\ty\n1 200,5\t-2\n0,25\t4\nx\ty\n-3\t0,001\n",
        "# x y\n  1200.5   -2\n  0.25  4 \n -3 0.001\n",
        ",0,1\n0,1200.5,-2\n1,0.25,4\n2,-3,0.001\n",
        "0,1\n1200.5,-2\n0.25,4\n-3,0.001\n",
        "ID|x|y\n7|1200.5|-2\n8|0.25|4\n9|-3|0.001\n",
        "Exported,2024\nx,y\n1200.5,-2\n0.25,4\n-3,0.001\n",
    ],
)
def test_a_table_is_read_as_people_save_it(table, text):
    data = table(text)
    assert (data.samples.tolist(), data.labels) == (POINTS, None)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_rejected_with_the_remedy(table, encoding):
    with pytest.raises(FewstepError, match="is not text in UTF-8; save it again"):
        table("é,y\n1,2\n3,4\n", encoding)


def test_a_column_of_classes(table):
    data = table("kind,x\nRose,1\n tulip ,2\nrose,3\n")
    assert (data.classes, data.labels.tolist(), data.samples.shape) == (("Rose", "tulip"), [0, 1, 0], (3, 1))
    assert table("x,Label\n0.5,10\n1.5,2\n").classes == ("2", "10")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows of numbers"),
        ("x,y\n1,2\n", "at least 2 samples"),
        ("x,y\n1,2\n3,\n5,6\n", "line 3, y: '' is not a number"),
        ("x,y\nNaN,2\n3,4\n5,6\n", "line 2, x: 'NaN' is not a number"),
        ("x,y\nn/a,n/a\n3,4\n5,6\n7,8\n", "line 2, x"),
        ("1,oops\n3,4\n5,6\n", "line 1, column 2"),
        ("1,2\n3,4\n5,6\nTotal,12\n", "line 4"),
        ("1,2\n3,4,5\n6,7\n", "line 2 has 3 values"),
        ("1,234;2\n5,678;4\n", "decimal comma or a thousands mark"),
        ("1,5;2\n2,5;2.75\n", "another decimal mark"),
        ("x,a,b\n1,p,q\n2,r,s\n", "a, b"),
        ("x,y\n1,$5\n2,$6\n", r"\$5"),
        ("1,1e39\n2,3\n", "infinity"),
    ],
)
def test_a_table_that_is_unclear_is_refused(table, text, cause):
    with pytest.raises(FewstepError, match=cause):
        table(text)


PIXELS = np.random.default_rng(0).integers(256, size=(3, 8, 12, 3), dtype=np.uint8)  # channels last


def assert_pictures(data, pixels):
    assert data.decoder.kind == "clamp"
    np.testing.assert_allclose(data.samples, pixels.transpose(0, 3, 1, 2) / 127.5 - 1, atol=2e-3)


@pytest.mark.parametrize(
    "array", [PIXELS, PIXELS.transpose(0, 3, 1, 2), PIXELS / 255, PIXELS / 127.5 - 1, PIXELS * 1.0]
)
def test_pictures_in_an_array(tmp_path, array):
    np.save(tmp_path / "data.npy", array)
    assert_pictures(read(str(tmp_path / "data.npy")), PIXELS)
    assert read(str(tmp_path / "data.npy"), size=4).samples.shape == (3, 3, 4, 4)


def test_an_archive_with_labels_and_conditions(tmp_path):
    arrays = {
        "X": POINTS,
        "y": [[1], [0], [1]],
        "classes": ["b", "a"],
        "notes": [1],
        "condition.goal": np.eye(3),
    }
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(FewstepError, match=r"data\.npy: there is no such file"):
        read(str(tmp_path / "data.npy"))
    data = read(str(tmp_path / "data.npz"))
    assert (data.samples.tolist(), data.decoder, data.notes) == (POINTS, None, ("arrays left out: notes",))
    assert [data.classes[label] for label in data.labels] == ["a", "b", "a"]
    assert data.conditions["goal"].shape == (3, 3)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": POINTS, "b": POINTS}, "Name that one `samples`"),
        ({"x": POINTS, "y": [1, 2]}, "there are 3 samples"),
        ({"x": POINTS, "y": [0.5, 1, 2]}, "whole number"),
        ({"x": [[1, 2], [3, np.nan]]}, "sample 1"),
        ({"x": np.array([[None], [print]])}, "not an array of numbers"),
        ({"x": [["a"], ["b"]]}, "real numbers"),
    ],
)
def test_an_archive_that_is_unclear_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(FewstepError, match=cause):
        read(str(tmp_path / "data.npz"))


def test_rotation_transparency_and_litter(tmp_path):
    for name in ("class 2", "class 10", ".thumbnails"):
        (tmp_path / name).mkdir()
    Image.fromarray(PIXELS[0]).save(tmp_path / "class 2/1.PNG")
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    Image.fromarray(np.rot90(PIXELS[1])).save(tmp_path / "class 2/2.png", exif=exif)
    opaque = PIXELS[0, ..., :1] > 128
    Image.fromarray(np.dstack([PIXELS[2], 255 * opaque.astype(np.uint8)])).save(tmp_path / "class 10/3.png")
    for litter in ("class 2/._1.PNG", "class 2/Thumbs.db", ".thumbnails/1.png", "README.txt"):
        (tmp_path / litter).write_text("not a picture")

    data = read(str(tmp_path))
    assert_pictures(data, np.stack([PIXELS[0], PIXELS[1], np.where(opaque, PIXELS[2], 255)]))
    assert (data.classes, data.labels.tolist()) == (("class 2", "class 10"), [0, 0, 1])
    assert data.notes == ("left out, as they are not pictures: README.txt",)


def test_grey_is_grey_however_it_is_stored(tmp_path):
    grey = Image.fromarray(PIXELS[0, ..., 0])
    for mode in ("L", "LA", "P", "RGB"):
        grey.convert(mode).save(tmp_path / f"{mode}.png")
    Image.fromarray(PIXELS[0, ..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert_pictures(read(str(tmp_path)), PIXELS[[0] * 5, ..., :1])


def test_mixed_sizes_are_cropped_to_their_middles(tmp_path):
    wide = Image.new("RGB", (900, 200), "blue")
    wide.paste("red", (300, 0, 600, 200))
    wide.convert("CMYK").save(tmp_path / "wide.jpg", quality=95)
    Image.new("RGB", (5, 9), "red").save(tmp_path / "small.webp", lossless=True)
    np.testing.assert_allclose(
        read(str(tmp_path)).samples, np.broadcast_to([[[1]], [[-1]], [[-1]]], (2, 3, 32, 32)), atol=0.05
    )
    assert read(str(tmp_path), shape=(1, 4, 6)).samples.shape == (2, 1, 4, 6)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["a.png", "cut.png", "b.png"], r"cannot be read: cut\.png"),
        (["cats/a.png", "b.png"], r"in none: b\.png"),
        (["train/cats/a.png", "test/cats/b.png"], "splits"),
        ([], "no pictures"),
    ],
)
def test_a_folder_that_is_unclear_is_refused(tmp_path, files, cause):
    for file in map(tmp_path.joinpath, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[0]).save(file)
        if file.name == "cut.png":
            file.write_bytes(file.read_bytes()[:150])
    with pytest.raises(FewstepError, match=cause):
        read(str(tmp_path))


def test_a_class_has_one_spelling_and_remarks_are_left_out(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,label,remarks\n1,Caf\u00e9,fine\n2,CAFE\u0301,\n3,bar,see 2\n")
    data = read(str(path))
    assert (data.classes, data.labels.tolist()) == (("bar", "Café"), [1, 1, 0])
    assert data.notes == ("columns left out: remarks",)


@pytest.mark.parametrize(
    "text",
    [
        "# x,y,label\n0.5,1.5,7\n2.5,3.5,8\n",
        "# x y label\n0.5 1.5 7\n2.5 3.5 8\n",
        '"x","y","label"\n"1",0.5,1.5,7\n"2",2.5,3.5,8\n',
    ],
)
def test_the_headers_of_numpy_and_r(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    data = read(str(path))
    assert (data.samples.tolist(), data.classes) == ([[0.5, 1.5], [2.5, 3.5]], ("7", "8"))


def test_classes_keep_the_numbers_that_a_file_gives_them(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(3), y=[2, 0, 1], classes=["zèbre".encode(), b"ant", b"moth"])
    data = read(str(tmp_path / "a.npz"))
    assert (data.classes, data.labels.tolist()) == (("zèbre", "ant", "moth"), [2, 0, 1])
