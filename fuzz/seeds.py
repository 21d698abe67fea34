"""Writes a few small valid inputs for each target into corpus/TARGET."""

import gzip
import io
import itertools
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
FLOATS = struct.pack("<12f", *(index / 4 for index in range(12)))


def nifti() -> Iterator[bytes]:
    for order, datatype in itertools.product("<>", [2, 4, 16, 1280]):
        one, two = bytearray(352), bytearray(544)
        struct.pack_into(
            f"{order}i36x8h14xh4x11f132x2h88x4s", one, 0, 348, 3, 1, 2, 3, *[1] * 4, datatype, *[1] * 8, 352, 2, 1, 1, 1, b"n+1"
        )
        struct.pack_into(f"{order}i8sh2x8q88xq", two, 0, 540, b"n+2\0\r\n\x1a\n", datatype, 2, 3, 2, *[1] * 5, 544)
        for header in [one, two]:
            yield from [bytes(header) + FLOATS, gzip.compress(header + FLOATS, 0), gzip.compress(header) + gzip.compress(FLOATS)]


def volume() -> Iterator[bytes]:
    nrrd = b"NRRD0004\ntype: float\ndimension: 3\nsizes: 2 3 2\nendian: little\n"
    for space in [b"space: RAS\nspace directions: none (1,0,0) (0,0,2)\n", b"kinds: list domain domain\nspacings: nan 1 2\n"]:
        for encoding, data in [(b"raw", FLOATS), (b"gzip", gzip.compress(FLOATS, 0)), (b"ascii", b"1.5 " * 12)]:
            yield nrrd + space + b"byte skip: 0\nencoding: " + encoding + b"\n\n" + data
    mha = b"NDims = 2\nDimSize = 2 3\nElementNumberOfChannels = 2\nTransformMatrix = 0 1 1 0\nElementType = MET_FLOAT\n"
    yield mha + b"HeaderSize = -1\nElementDataFile = LOCAL\n" + FLOATS
    yield mha + b"CompressedData = True\nElementDataFile = LOCAL\n" + zlib.compress(FLOATS, 0)
    mgh = struct.pack(">7ih15f194x", 1, 2, 3, 2, 1, 3, 0, 1, *range(15)) + FLOATS
    yield from [mgh, gzip.compress(mgh, 0)]


def stl() -> Iterator[bytes]:
    yield struct.pack("<80xI", 1) + FLOATS + bytes(2)
    yield b"solid a\nfacet normal 0 0 1\nouter loop\n" + b"vertex 0 1.5 2\n" * 3 + b"endloop\nendfacet\nendsolid a\n"


def las() -> Iterator[bytes]:
    yield struct.pack("<4s20x2B68xHIIBHI20x12d", b"LASF", 1, 2, 227, 227, 0, 2, 26, 2, *[1] * 12) + FLOATS + bytes(4)


def npy() -> Iterator[bytes]:
    for descr, is_fortran, shape in [
        ("<f4", False, (4, 3)),
        (">i2", True, (6, 4)),
        ("|b1", True, (2, 3, 8)),
        ("<u8", False, (6,)),
        ([("x", "<f4"), ("y", ">i2"), ("z", "<f2"), ("id", "|S1"), ("normal", "|i1", (3,))], False, (4,)),
    ]:
        text = repr({"descr": descr, "fortran_order": is_fortran, "shape": shape}).encode() + b"\n"
        yield b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + FLOATS
        yield b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text + FLOATS


def npz() -> Iterator[bytes]:
    for method, is_large in itertools.product([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], [False, True]):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", method) as archive:
            for name, array in zip("ab", npy()):
                with archive.open(f"{name}.npy", "w", force_zip64=is_large) as member:
                    member.write(array)
        yield file.getvalue()


def safetensors() -> Iterator[bytes]:
    for sample in sorted((HERE / "../ops-nn/tests/samples").glob("checkpoint-*.safetensors")):
        yield sample.read_bytes()
    for dtype, shape in [("BF16", [4, 6]), ("U64", [6]), ("BOOL", [48, 1])]:
        header = json.dumps({"a": {"dtype": dtype, "shape": shape, "data_offsets": [0, 48]}}).encode()
        yield struct.pack("<Q", len(header)) + header + FLOATS


def tensor() -> Iterator[bytes]:
    for sample in json.loads((HERE / "../tensor-core/tests/samples/tensors-v1.json").read_text()):
        yield json.dumps(sample).encode()


def checkpoint() -> Iterator[bytes]:
    def stored(dtype: str, shape: list[int], *values: float) -> object:
        return {"version": 1, "shape": shape, "values": {dtype: values}}

    # Version 1 needs no checksum, which no changed input would pass.
    metadata = {"tapeworks.checkpoint": "1", "optimizers": "1", "value.random": '{"key":1,"draws":0}'}
    weight, steps, flat = stored("f32", [2, 1], 1, 2), stored("i64", [], 1), stored("f64", [4], 1, 2, 3, 4)
    states = [{"lbfgs.steps": steps, "lbfgs.0.step": flat, "lbfgs.0.gradient_change": flat}]
    for kind, moments in [("adam", ["mean", "mean_square"]), ("sgd", ["velocity"]), ("adagrad", ["sum_of_squares"])]:
        state = {f"{kind}.weight.{moment}": weight for moment in moments}
        states.append(state | {f"{kind}.rate": stored("f64", [], 0.5), f"{kind}.weight.steps": steps})
    options = {"adam.weight_decay": 0, "adam.betas_0": 0.9, "adam.weight.rate_factor": 1}
    states.append(states[1] | {name: stored("f64", [], value) for name, value in options.items()})
    for state in states:
        tensors = {f"optimizer.0.{name}": value for name, value in state.items()} | {"trained.0.weight": weight}
        yield json.dumps([metadata, tensors | {"model.weight": weight, "model.bias": stored("f32", [2], 3, 4)}]).encode()


def ply() -> Iterator[bytes]:
    def header(storage: str, count: int, names: str) -> bytes:
        properties = "".join(f"property float {name}\n" for name in names.split())
        faces = "element face 1\nproperty list uchar int vertex_indices\n"
        return f"ply\nformat {storage} 1.0\ncomment a\nelement vertex {count}\n{properties}{faces}end_header\n".encode()

    yield header("ascii", 2, "x y z nx ny nz red green blue") + b"0 1 2 0 0 1 1 0.5 0\n" * 2 + b"4 0 1 0 1\n"
    for storage, order in [("binary_little_endian", "<"), ("binary_big_endian", ">")]:
        yield header(storage, 4, "x y z") + FLOATS + struct.pack(f"{order}B3i", 3, 0, 1, 2)


def pcd() -> Iterator[bytes]:
    header = b"# a\nVERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA "
    packed = b"\x0b" + FLOATS[:12] + b"\xe0\x1b\x0b"
    yield header + b"ascii\n" + b"0 1.5 nan 255\n" * 3
    yield header + b"binary\n" + FLOATS
    yield header + b"binary_compressed\n" + struct.pack("<2I", len(packed), 48) + packed


def obj() -> Iterator[bytes]:
    yield b"# a\no b\nv 0 1 2 1 0 0\nv 1 \\\n2 3 0 1 0\nvn 0 0 1\nvn 1 0 0\nvt 0 0\nf 1//1 2/1/2 -1 -2/1\n"


def off() -> Iterator[bytes]:
    yield b"OFF\n# a\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"
    yield b"CNOFF2 1 0\n0 0 0 0 0 1 1 2 3 4\n1 0 0 0 1 0 5 6 7 8\n4 0 1 0 1 255 0 0\n"


def table() -> Iterator[bytes]:
    for text in [
        "1 2 3\n4.5 -5e3 nan\n",
        'Survey\n"id";X (m);Y (m);Z (m)\n;m;m;m\n"a\nb";1.234,5;2,5;3\n',
        "# Columns: x y z r g b\r\n1\t2\t3\t0\t128\t255\r\n",
        "2\n0 1 2 -7 1 2 3\n3 4 5 -7 1 2 3\n1\n6 7 8 -7 1 2 3\n",
        '0,1,2\n"1,234.5",2.0,3.0\n',
    ]:
        yield from [text.encode(), text.encode("utf-16")]


def matrix() -> Iterator[bytes]:
    yield from [FLOATS, FLOATS[:40] * 2, *npy()]


def idx() -> Iterator[bytes]:
    for level in [0, 9]:
        yield gzip.compress(struct.pack(">3I", 0x802, 6, 8) + FLOATS, level)


def log() -> Iterator[bytes]:
    yield b"step,loss,live_bytes,peak_bytes\n0,0.5,0,80\n7,NaN,0,80\n"
    yield b'{"step":0,"loss":null,"live_bytes":0,"peak_bytes":80}\n' * 2


def signature() -> Iterator[bytes]:
    aliases = b'using T = float;\ntypedef const T* In; /* a */\n#define A "b"\n'
    yield aliases + b"__global__ void k(In x, View<const T> y, unsigned long long n = f(1, 2), Divisor d, char c[2]) {}"


FORMATS = [nifti, volume, npy, npz, safetensors, ply, pcd, obj, off, stl, las, table, matrix]
for target in [*FORMATS, tensor, checkpoint, idx, log, signature]:
    folder = HERE / "corpus" / target.__name__
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target()):
        (folder / f"seed-{number}").write_bytes(seed)
