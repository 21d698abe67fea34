use tensor_core::Result;

use super::{assert_refused, assert_survives_damage, read, rows};

const POINTS: [[f64; 3]; 4] = [[0.1, 0.0, 0.0], [1.0, 0.0, 0.0], [1.0, 1.0, 0.0], [0.0, 1.0, 2.0]];
const VERTICES: &str = "v 0.1 0 0\nv 1 0 0 1.0\nv 1 1 0 # a remark\nv 0 1 \\\n 2\n";
const OFF: &str = "OFF\n4 1 0\n0.1 0 0\n1 0 0\n1 1 0\n0 1 2\n4 0 1 2 3\n";

#[test]
fn obj_corners_come_in_every_spelling() -> Result<()> {
    for face in ["1 2 3 4", "1/9 2/9 3/9 4/9", "1//1 2//1 3//1 4//1", "1/1/1 2/2/2 3/3/3 4/4/4", "-4 -3 -2 -1"] {
        let cloud = read("a.obj", format!("mtllib absent.mtl\n{VERTICES}vt 0 1\ng side\nf {face}\nv 5 5 5"))?;
        assert_eq!(rows::<f64>(&cloud.points), [&POINTS[..], &[[5.0; 3]]].concat());
        assert_eq!(rows::<i64>(&cloud.faces), [[0, 1, 2], [0, 2, 3]]);
    }
    assert!(read("a.obj", VERTICES)?.faces.is_none());
    assert_eq!(rows::<i64>(&read("a.obj", format!("f 4 1 2\n{VERTICES}"))?.faces), [[3, 0, 1]]);
    Ok(())
}

#[test]
fn a_concave_face_keeps_its_area_and_its_winding_from_any_corner() -> Result<()> {
    // An L of area 3 in the plane x = 7, with a corner on a straight side, between two triangles of area 1.
    let vertices = ["0 0", "1 0", "2 0", "2 1", "1 1", "1 2", "0 2"].map(|place| format!("v 7 {place}\n")).concat();
    for (first, step) in (0..7).flat_map(|first| [(first, 1), (first, 6)]) {
        let corners = String::from_iter((0..7).map(|place| format!(" {}", (first + step * place) % 7 + 1)));
        let cloud = read("a.obj", format!("f 1 3 4\nf{corners}\nf 1 3 4\n{vertices}"))?;
        let points = rows::<f64>(&cloud.points);
        let area = |face: [i64; 3]| {
            let [a, b, c] = face.map(|corner| points[corner as usize]);
            ((b[1] - a[1]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[1] - a[1])) / 2.0
        };
        let areas: Vec<f64> = rows(&cloud.faces).into_iter().map(area).collect();
        assert_eq!(areas.iter().map(|area| area.abs()).sum::<f64>(), 5.0, "{corners}");
        assert_eq!(areas.iter().sum::<f64>(), if step == 1 { 5.0 } else { -1.0 }, "{corners}");
    }
    Ok(())
}

#[test]
fn obj_normals_stay_only_if_they_belong_to_points() -> Result<()> {
    let vertices = "v 0 0 0 1 0 0.5\nvn 0 0 1\n".repeat(3);
    let cloud = read("a.obj", format!("{vertices}f 1//1 2//2 -1//-1"))?;
    assert_eq!((rows(&cloud.normals), rows(&cloud.colours)), (vec![[0.0, 0.0, 1.0]; 3], vec![[255u8, 0, 128]; 3]));
    assert!(read("a.obj", format!("{vertices}f 1//2 2//1 3//3"))?.normals.is_none());
    Ok(())
}

#[test]
fn a_damaged_obj_names_its_line() {
    for (statement, cause) in [
        ("v 1 2", "line 6: the line has too few values"),
        ("v 1 2 3,5", "line 6: \"3,5\" is not a number"),
        ("v1.5 2 3", "line 6: \"v1.5 2 3\" is not an OBJ statement"),
        ("f 0 1 2", "line 6: \"0\" is not a vertex"),
        ("f -5 1 2", "line 6: \"-5\" is not a vertex"),
        ("f 1 2 5", "line 6: a face uses vertex 5, but there are 4"),
    ] {
        assert_refused("a.obj", format!("{VERTICES}{statement}\nf 1 2 3\n"), cause);
    }
    assert_refused("a.obj", "# nothing\n", "no vertices");
    assert_survives_damage("a.obj", format!("{VERTICES}vn 0 0 1\nf 1//1 -2/1 3\n").as_bytes(), "v 0.1 0 0".len());
}

#[test]
fn off_headers_come_in_every_spelling() -> Result<()> {
    for header in ["OFF\n4 1 0", "OFF 4 1 0", "OFF4 1 0", "4 1 0", "# made by hand\noff # keyword\n\n4 1\n# vertices"] {
        let cloud = read("a.off", OFF.replace("OFF\n4 1 0", header).replace("2 3\n", "2 3 255 0 0\n# end"))?;
        assert_eq!((rows(&cloud.points), rows(&cloud.faces)), (POINTS.to_vec(), vec![[0i64, 1, 2], [0, 2, 3]]));
    }
    Ok(())
}

#[test]
fn off_normals_come_before_colours() -> Result<()> {
    let cloud = read("a.off", "STCNOFF\n1 0 0\n1 2 3  0 1 0  10 20 30 255  0.5 0.5\n")?;
    assert_eq!((rows(&cloud.normals), rows(&cloud.colours)), (vec![[0.0, 1.0, 0.0]], vec![[10u8, 20, 30]]));
    assert_eq!(rows::<u8>(&read("a.off", "COFF\n1 0 0\n1 2 3 1.0 0.2 0 1\n")?.colours), [[255, 51, 0]]);
    assert!(read("a.off", "COFF\n1 0 0\n1 2 3 7\n")?.colours.is_none());
    Ok(())
}

#[test]
fn a_damaged_off_names_its_line() {
    for (old, new, cause) in [
        ("4 1 0", "4000000000 1 0", "line 2: 4000000000 vertices need at least"),
        ("4 1 0", "-4 1 0", "line 2: \"-4\" is not a possible number of vertices"),
        ("4 1 0", "4 2 0", "line 7: the file ends after 1 of its 2 faces"),
        ("4 1 0", "4 0 0", "line 7: the header's counts are used up"),
        ("2 3\n", "2 4\n", "line 7: a face uses vertex 4"),
        ("OFF", "4OFF", "three dimensions"),
        ("OFF", "OFF BINARY", "in text"),
    ] {
        assert_refused("a.off", OFF.replace(old, new), cause);
    }
    assert_survives_damage("a.off", OFF.as_bytes(), OFF.len() - 1);
}

#[test]
fn loosely_written_faces_are_read_but_cut_ones_are_not() -> Result<()> {
    assert_eq!(rows::<i64>(&read("a.obj", format!("{VERTICES}f 1 2\nf 4\nf 1 2 3"))?.faces), [[0, 1, 2]]);
    assert_refused("a.obj", format!("{VERTICES}f 1 2 3\nf 1 2"), "ends within a face");
    let spread = read("a.off", OFF.replace("4 0 1 2 3", "4 0\n1 # two more\n\n2 3"))?;
    assert_eq!(rows::<i64>(&spread.faces), [[0, 1, 2], [0, 2, 3]]);
    assert_refused(
        "a.off",
        OFF.replace("4 1 0", "4 2 0").replace("4 0 1 2 3", "3 0 1\n3 0 1 2"),
        "ends after 1 of its 2 faces",
    );

    let ply = |more: &str, rows: &str| {
        format!(
            "ply\nFORMAT ascii\nMade by hand\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n{more}\nend_header\n0 0 0\n1 0 0\n0 1 0\n{rows}"
        )
    };
    let list = "property list uchar int vertex_indices";
    assert_eq!(read("a.ply", ply(list, ""))?.points.shape(), [3, 3]);
    assert_eq!(
        rows::<i64>(&read("a.ply", ply(&format!("element face 1\n{list}"), "3 0 1 2 7 7 7\n"))?.faces),
        [[0, 1, 2]]
    );
    assert_refused("a.ply", ply(&format!("elemnt face 1\n{list}"), "3 0 1 2\n"), "counts are used up");
    Ok(())
}

#[test]
fn a_mesh_comes_back_from_obj() -> Result<()> {
    let mut mesh = read("a.off", OFF)?;
    mesh.normals = Some((&mesh.points / 3.0)?);
    mesh.colours = Some(tensor_core::Tensor::from_fn([4, 3], |index| (index % 2) as u8)?);
    let folder = tempfile::tempdir()?;
    ops_pointcloud::files::write(folder.path().join("a.OBJ"), &mesh)?;
    let again = ops_pointcloud::files::read(folder.path().join("a.OBJ"))?;
    assert_eq!((rows::<f64>(&again.points), rows::<f64>(&again.normals)), (rows(&mesh.points), rows(&mesh.normals)));
    assert_eq!((rows::<i64>(&again.faces), rows::<u8>(&again.colours)), (rows(&mesh.faces), rows(&mesh.colours)));
    Ok(())
}
