use ops_pointcloud::files::MAX_HEADER_BYTES;
use tensor_core::Result;

use super::{assert_refused, read, rows};

const PLY: &str =
    "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\nend_header\n";
const PCD: &str = "FIELDS x y z\nPOINTS 1\nDATA ascii\n";

#[test]
fn blank_lines_count_before_the_first_point_only() -> Result<()> {
    let blank = format!("{:99}\n", "").repeat(MAX_HEADER_BYTES / 99);
    for (name, header) in [("a.ply", PLY), ("a.pcd", PCD), ("a.off", "OFF\n1 0 0\n"), ("a.csv", "x y z\n")] {
        assert_refused(name, &blank, "line 10486: no point comes within the limit");
        assert_eq!(rows::<f64>(&read(name, format!("{header}1 2 3\n{blank}"))?.points), [[1.0, 2.0, 3.0]]);
    }
    Ok(())
}

#[test]
fn the_last_line_of_a_header_counts_too() {
    let wide = PCD.replace("ascii", &format!("{}ascii", " ".repeat(MAX_HEADER_BYTES)));
    assert_refused("a.pcd", wide + "1 2 3\n", "the header passes the limit");
}

#[test]
fn binary_data_is_never_decoded_as_text() {
    let headers = [("a.ply", PLY.replace("ascii", "binary_little_endian")), ("a.pcd", PCD.replace("ascii", "binary"))];
    for (name, header) in headers {
        assert_refused(name, ["\u{feff}".as_bytes(), header.as_bytes(), &[0x80; 12]].concat(), "byte-order mark");
    }
}
