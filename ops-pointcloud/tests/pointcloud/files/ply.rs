use ops_pointcloud::files::{MAX_HEADER_BYTES, MAX_LINE_BYTES};
use tensor_core::Result;

use super::{assert_refused, assert_survives_damage, read, rows};

/// Faces before vertices, properties out of order, and elements and lists that are of no use.
const ELEMENTS: &str = "comment end_header is only a word here\nobj_info scanner 3\n\
    element face 1\nproperty uchar flags\nproperty list ushort float texcoord\nproperty list uint8 int32 vertex_index\n\
    element nothing 18446744073709551615\n\
    element vertex 2\nproperty double z\nproperty float32 x\nproperty list int char notes\nproperty short y\n\
    property uchar blue\nproperty uchar green\nproperty uchar red\n\
    element range_grid 1\nproperty list uchar int vertex_indices\nend_header\n";

fn ascii() -> String {
    format!("ply\nformat ascii 1.0\n{ELEMENTS}10 1 0.5 4 0 1 1 0\n0.1 0.1 0 -2 0 0 1\n5648349.895 3 1 7 4 1 0 0\n0")
}

/// The data opens with the byte of a line feed.
fn binary(order: &str, line_ending: &str) -> Vec<u8> {
    let mut bytes =
        format!("ply\nformat binary_{order}_endian 1.0\n{ELEMENTS}").replace('\n', line_ending).into_bytes();
    macro_rules! add {
        ($($number:expr),+) => {
            $(bytes.extend(if order == "big" { $number.to_be_bytes() } else { $number.to_le_bytes() });)+
        };
    }
    add!(10u8, 1u16, 0.5f32, 4u8, 0i32, 1i32, 1i32, 0i32);
    add!(0.1f64, 0.1f32, 0i32, (-2i16), 0u8, 0u8, 1u8);
    add!(5_648_349.895f64, 3f32, 1i32, 7i8, 4i16, 1u8, 0u8, 0u8, 0u8);
    bytes
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_mesh() -> Result<()> {
    for ending in ["\n", "\r\n", "\r"] {
        let text = ascii().replace('\n', ending);
        let spaced = format!("\u{feff}{}", text.replace(ending, &format!(" {ending}{ending}")));
        let with_ending = [binary("big", ending), ending.into()].concat();
        for bytes in [text.into(), spaced.into(), binary("little", ending), with_ending] {
            let cloud = read("a.ply", bytes)?;
            assert_eq!(rows::<f64>(&cloud.points), [[f64::from(0.1f32), -2.0, 0.1], [3.0, 4.0, 5_648_349.895]]);
            assert_eq!(rows::<i64>(&cloud.faces), [[0, 1, 1], [0, 1, 0]]);
            assert_eq!(rows::<u8>(&cloud.colours), [[1, 0, 0], [0, 0, 1]]);
        }
    }
    Ok(())
}

#[test]
fn a_line_ending_may_straddle_the_blocks_in_which_a_file_is_read() -> Result<()> {
    let valid = binary("little", "\r\n");
    let header = valid.windows(12).position(|bytes| bytes == b"end_header\r\n").unwrap();
    for padding in (1 << 16) - header - 26..(1 << 16) - header - 16 {
        let comment = format!("ply\r\ncomment {}", "x".repeat(padding));
        assert_eq!(read("a.ply", [comment.as_bytes(), &valid[3..]].concat())?.points.len(), 6);
    }
    Ok(())
}

#[test]
fn a_damaged_file_names_its_place() {
    for (old, new, cause) in [
        ("ply\n", "solid cube\n", "line 1: a PLY file starts with"),
        ("format ascii 1.0\n", "", "no format line"),
        ("vertex 2", "vertex 4000000000", "line 20: 4000000000 rows of \"vertex\" need at least"),
        ("vertex 2", "vertex -2", "line 10: \"-2\" is not a possible number"),
        ("range_grid 1", "range_grid 0", "line 24: the header's counts are used up"),
        ("range_grid 1", "range_grid 2", "line 24: the file ends after 1 of its 2 rows"),
        ("double z", "real z", "line 11: \"real\" is not a PLY type"),
        ("double z", "double w", "one value named z"),
        ("vertex_index", "corners", "must call a face's corners"),
        ("4 0 1 1 0", "4 0 1 2 0", "line 21: a face uses vertex 2"),
        ("4 0 1 1 0", "-4 0 1 1 0", "line 21: -4.0 is not a possible length"),
        ("0 0 1\n", "0 0\n", "line 22: the line has too few values"),
        ("0 0 1\n", "0 0 1 1\n", "line 22: the line has more values"),
        ("5648349.895", "5648349,895", "line 23: \"5648349,895\" is not a number"),
    ] {
        assert_refused("a.ply", ascii().replace(old, new), cause);
    }
    let valid = binary("big", "\n");
    assert_refused("a.ply", &valid[..valid.len() - 1], &format!("byte {}: the file ends", valid.len() - 1));
    assert_refused("a.ply", [&valid[..], &[0; 12]].concat(), "12 bytes follow");
    for valid in [ascii().into(), valid] {
        assert_survives_damage("a.ply", &valid, valid.len());
    }
}

#[test]
fn endless_headers_and_lines_are_refused() {
    assert_refused("a.ply", format!("ply\n{}", "comment\n".repeat(MAX_HEADER_BYTES / 8 + 1)), "passes the limit");
    assert_refused("a.ply", vec![0; MAX_LINE_BYTES + 1], "line 1: the line passes the limit");
}
