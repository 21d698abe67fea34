use tensor_core::Result;

use super::{assert_refused, assert_survives_damage, read, rows};

const TRIANGLES: [[[f32; 3]; 3]; 2] =
    [[[0.0, 0.0, 0.0], [1.5, 0.0, 0.0], [0.0, 1.0, 0.0]], [[1.5, -0.0, 0.0], [1.0, 1.0, 2.0], [0.0, 1.0, 0.0]]];

fn binary(count: u32) -> Vec<u8> {
    let mut bytes = [format!("{:80}", "solid but binary\n").as_bytes(), &count.to_le_bytes()].concat();
    for triangle in TRIANGLES {
        bytes.extend(
            [0; 12].into_iter().chain(triangle.as_flattened().iter().flat_map(|part| part.to_le_bytes())).chain([0; 2]),
        );
    }
    bytes
}

/// Each triangle is a solid of its own.
fn text() -> String {
    let solid = |corners: [[f32; 3]; 3]| {
        let corners = corners.map(|[x, y, z]| format!("  vertex {x:e} {y} {z}\n")).concat();
        format!("solid\nfacet normal nan nan nan\nouter loop\n{corners}endloop\nendfacet\nendsolid")
    };
    TRIANGLES.map(solid).join("\n")
}

#[test]
fn corners_in_one_place_become_one_point() -> Result<()> {
    for bytes in [binary(2), text().into(), text().to_uppercase().replace('\n', "\r\n\r\n").into()] {
        let mesh = read("a.stl", bytes)?;
        assert_eq!(rows::<f64>(&mesh.points), [[0.0, 0.0, 0.0], [1.5, 0.0, 0.0], [0.0, 1.0, 0.0], [1.0, 1.0, 2.0]]);
        assert_eq!(rows::<i64>(&mesh.faces), [[0, 1, 2], [1, 3, 2]]);
    }
    Ok(())
}

#[test]
fn a_cut_or_miscounted_file_is_refused() {
    assert_refused("a.stl", binary(1), "claims 134 bytes");
    assert_refused("a.stl", binary(100_000_000), "claims 5000000084 bytes");
    assert_refused("a.stl", text().replace("  vertex 1e0 1 2\n", ""), "line 16: vertex");
    assert_survives_damage("a.stl", &binary(2), usize::MAX);
    assert_survives_damage("a.stl", text().as_bytes(), text().find("endsolid").unwrap() + "endsolid".len());
}
