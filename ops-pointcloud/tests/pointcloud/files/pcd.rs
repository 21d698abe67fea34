use tensor_core::Result;

use super::{assert_refused, assert_survives_damage, read, rows};

const HEADER: &str = "# .PCD v0.7\nVERSION .7\nFIELDS rgb z _ y x\nSIZE 4 8 1 4 2\nTYPE F f U F i\nCOUNT 1 1 2 1 1\n\
                      WIDTH 1\nHEIGHT 2\nVIEWPOINT 9 9 9 0 1 0 0\nPOINTS 2\nDATA ";

/// The bytes of each field of each point.
fn fields() -> [[Vec<u8>; 5]; 2] {
    [(0.1, 2.5, -3i16), (f64::NAN, 0.0, 10)].map(|(z, y, x): (f64, f32, _)| {
        [
            vec![0xe0, 0x80, 0x70, 0x4a],
            z.to_le_bytes().into(),
            vec![0; 2],
            y.to_le_bytes().into(),
            x.to_le_bytes().into(),
        ]
    })
}

fn ascii() -> String {
    let colour = f32::from_bits(0x4a70_80e0);
    format!("{HEADER}ascii\n{colour:e} 0.1 0 0 2.5 -3\n{colour:e} nan 0 0 0 1")
}

fn binary() -> Vec<u8> {
    [format!("{HEADER}binary\n").into_bytes(), fields().as_flattened().concat()].concat()
}

fn with_lzf(header: &str, packed: &[u8], size: usize) -> Vec<u8> {
    let sizes = [packed.len(), size].map(|size| (size as u32).to_le_bytes());
    [header.as_bytes(), b"binary_compressed\n", sizes.as_flattened(), packed].concat()
}

/// The given fields, one after another, each as a run of literals.
fn compressed(stored: &[usize]) -> Vec<u8> {
    let columns = stored.iter().map(|&field| fields().map(|point| point[field].clone()).concat());
    let packed: Vec<_> = columns.flat_map(|column| [vec![column.len() as u8 - 1], column].concat()).collect();
    with_lzf(HEADER, &packed, packed.len() - stored.len())
}

#[test]
fn the_three_kinds_of_data_agree() -> Result<()> {
    let padded = |bytes: Vec<u8>| [bytes, vec![0; 100]].concat();
    for bytes in [
        (ascii() + "0").into(),
        binary(),
        padded(binary()),
        padded(compressed(&[0, 1, 2, 3, 4])),
        compressed(&[0, 1, 3, 4]),
    ] {
        let mut cloud = read("a.pcd", bytes)?;
        assert_eq!((rows::<f64>(&cloud.points)[1][0], cloud.drop_non_finite()?), (10.0, 1));
        assert_eq!((rows(&cloud.points), rows(&cloud.colours)), (vec![[-3.0, 2.5, 0.1]], vec![[0x70u8, 0x80, 0xe0]]));
    }
    Ok(())
}

#[test]
fn old_headers_normals_and_integer_colours_are_read() -> Result<()> {
    let old = read("a.pcd", "COLUMNS x y z normal_x normal_y normal_z\nPOINTS 1\nDATA ascii\n0.1 2 3 0 0 1\n")?;
    assert_eq!((rows(&old.points), rows(&old.normals)), (vec![[f64::from(0.1f32), 2.0, 3.0]], vec![[0.0, 0.0, 1.0]]));
    let dark = read("a.pcd", "FIELDS x y z rgba\nTYPE F F F U\nWIDTH 1\nDATA ascii\n1 2 3 4278190081\n")?;
    assert_eq!(rows::<u8>(&dark.colours), [[0, 0, 1]]);
    Ok(())
}

#[test]
fn lzf_copies_may_be_long_far_and_overlapping() -> Result<()> {
    // Three literals, 264 and 30 bytes from 3 back, and 3 bytes from 296 back.
    let packed = [2, 1, 2, 3, 0xe0, 255, 2, 0xe0, 21, 2, 0x21, 39];
    let header = "FIELDS x y z\nSIZE 1 1 1\nTYPE U U U\nPOINTS 100\nDATA ";
    let points = rows::<f64>(&read("a.pcd", with_lzf(header, &packed, 300))?.points);
    assert_eq!([points[0], points[96], points[99]], [[1.0, 2.0, 3.0], [1.0, 2.0, 3.0], [1.0, 2.0, 1.0]]);

    assert_refused("a.pcd", with_lzf(header, &packed[4..], 300), "damaged");
    assert_refused("a.pcd", with_lzf(header, &packed, 301), "take 300 bytes, but the data claims 301");
    let bomb = with_lzf(&header.replace("100", "1000000000"), &packed, 3_000_000_000);
    assert_refused("a.pcd", bomb, "expands to 300 bytes");
    let unnamed = [&packed[..3], &[3], &[0xe0, 255, 2].repeat(10_000)].concat();
    let header = header.replace("100", "880001").replace("x y", "u v");
    assert_refused("a.pcd", with_lzf(&header, &unnamed, 2_640_003), "one value named x");
    Ok(())
}

#[test]
fn a_damaged_file_names_its_place() {
    for (old, new, cause) in [
        ("POINTS 2", "POINTS 3", "POINTS is 3, but WIDTH times HEIGHT is 2"),
        ("HEIGHT 2\nVIEWPOINT 9 9 9 0 1 0 0\nPOINTS 2", "HEIGHT 4000000000", "4000000000 points need at least"),
        ("HEIGHT 2\nVIEWPOINT 9 9 9 0 1 0 0\nPOINTS 2", "HEIGHT 1", "line 11: the header's counts are used up"),
        ("COUNT 1 1 2", "COUNT 1 1 18446744073709551615", "pass the limit"),
        ("SIZE 4 8", "SIZE 8", "SIZE must have a value for each of the 5 fields"),
        ("SIZE 4 8", "SIZE 4 3", "no TYPE"),
        (" y x", " y w", "one value named x"),
        ("2.5 -3", "2.5", "line 12: the line must have the 6 values"),
    ] {
        assert_refused("a.pcd", ascii().replace(old, new), cause);
    }
    for valid in [ascii().into(), binary(), compressed(&[0, 1, 3, 4])] {
        assert_survives_damage("a.pcd", &valid, valid.len());
    }
}
