"""Reading and writing image files of each mode and bit depth, and lists of captions."""

import struct
from zlib import compress, crc32

import numpy as np
import pytest
import tifffile
from PIL import Image

from heedful.data.images.captions import read_captioned_images
from heedful.data.images.image_arrays import open_source, write_images
from heedful.data.images.image_dataset import ImageDataset
from heedful.data.images.image_files import decode_images
from heedful.errors import DataError, OutputError

RAMP = np.arange(64 * 3).reshape(8, 8, 3) * 300 + 7


@pytest.mark.parametrize(("mode", "suffix"), [("1", "png"), ("P", "png"), ("P", "gif")])
def test_line_drawing_equals_its_greyscale_copy(folder_of, mode, suffix):
    pixels = np.full((512, 512), 255, np.uint8)
    pixels[101] = 0
    grey = Image.fromarray(pixels)
    directory = folder_of({f"a.{suffix}": grey.convert(mode), "b.png": grey})
    drawing, expected = open_source(directory, max_side=32).images
    assert expected.min() < 250
    np.testing.assert_array_equal(drawing, expected)


def test_deep_images_share_one_white_point(folder_of):
    images = {f"{peak}.png": np.full((8, 8), peak, np.uint16) for peak in (200, 4000, 60000)}
    pictures = open_source(folder_of(images))
    assert [pictures.get_white_point(index) for index in range(3)] == [65535] * 3
    assert pictures.take(np.array([0])).get_white_point(0) == 65535
    dark = open_source(folder_of({"dark.png": images["200.png"]}, "dark"))
    assert dark.with_white_points(pictures.white_points).get_white_point(0) == 65535


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_16_bit_tiffs_keep_every_bit(tmp_path, byte_order, compression):
    options = {"byteorder": byte_order, "compression": compression}
    _check_round_trip(tmp_path, RAMP.astype(np.uint16), photometric="rgb", **options)
    _check_round_trip(tmp_path, RAMP[..., 0].astype(np.uint16), **options)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_signed_and_float_tiffs_keep_their_values(tmp_path, dtype):
    _check_round_trip(tmp_path, (RAMP[..., 0] // 2 - 1000).astype(dtype))


def _check_round_trip(tmp_path, pixels, **options):
    tifffile.imwrite(source := tmp_path / "a.tif", pixels, **options)
    pictures = open_source(source)
    write_images(pictures, directory := tmp_path / f"output{pixels.ndim}")
    np.testing.assert_array_equal(open_source(directory).to_input_layout()[0], pixels)
    with pytest.raises(OutputError, match=r"Name a \.tif file"):
        write_images(pictures, tmp_path / "b.jpg")
    write_images(pictures, tmp_path / "b.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), pixels)


def test_16_bit_grey_png_with_alpha_keeps_every_bit(tmp_path):
    def encode_chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", crc32(kind + body))

    rows = b"".join(b"\0" + row.tobytes() for row in RAMP[..., :2].astype(">u2"))
    header = struct.pack(">IIBBBBB", 8, 8, 16, 4, 0, 0, 0)
    chunks = map(
        encode_chunk, (b"IHDR", b"IDAT", b"IEND"), (header, compress(rows), b""), strict=True
    )
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    (decoded,) = decode_images(tmp_path, ["a.png"], max_side=None)
    np.testing.assert_array_equal(decoded.pixels, RAMP[..., :1])
    np.testing.assert_array_equal(decoded.alpha, RAMP[..., 1] >> 8)


def test_transparency_is_written_or_refused(folder_of, tmp_path):
    pixels = (np.arange(256).reshape(8, 8, 4)).astype(np.uint8)
    pictures = open_source(folder_of({"a.png": pixels}))
    for name in ("b.jpg", "b.npy"):
        with pytest.raises(OutputError, match="transparency"):
            write_images(pictures, tmp_path / name)
    for name in ("b.png", "b.tif"):
        write_images(pictures, tmp_path / name)
        with Image.open(tmp_path / name) as written:
            np.testing.assert_array_equal(written, pixels)


def test_file_and_array_of_one_image_share_a_key(folder_of):
    grey = np.random.default_rng(0).integers(0, 256, (200, 150), np.uint8)
    keys = ImageDataset.open(folder_of({"a.png": grey, "b.bmp": np.dstack([grey] * 3)})).keys
    assert set(keys) == set(ImageDataset.open(grey).keys)


@pytest.mark.parametrize(
    "content",
    [
        'image,caption\na b.jpg,"A cat, asleep"\na b.jpg,2 cats\n',
        "a b.jpg#0\tA cat, asleep\r\na b.jpg#1\t2 cats\r\n",
        "image_name| comment_number| comment\na b.jpg| 0| A cat, asleep\n\na b.jpg| 1| 2 cats",
        "A B.JPG A cat, asleep\nImages/a b.jpg,2 cats\n",
    ],
)
def test_flickr_captions_are_read(folder_of, content):
    directory = folder_of({"Images/a b.jpg": np.zeros((8, 8), np.uint8)})
    (directory / "captions.txt").write_bytes(content.encode())
    assert read_captioned_images(directory).labels == ["A cat, asleep", "2 cats"]


def test_caption_line_without_a_file_name_is_refused(folder_of):
    directory = folder_of({"a.jpg": np.zeros((8, 8), np.uint8)})
    (directory / "captions.txt").write_text("a.jpg,A cat\nA dog\n")
    with pytest.raises(DataError, match=r"captions\.txt, line 2"):
        read_captioned_images(directory)


def test_unexpanded_pattern_is_refused(tmp_path):
    with pytest.raises(DataError, match="Pass a directory"):
        ImageDataset.open(tmp_path / "*.jpg")
