//! Cutting polygons into triangles. They are read as fans, since their vertices may come later, and concave ones are cut anew.

use earcut::Earcut;
use tensor_core::{Result, ensure};

/// Clipping ears takes time with the square of the corners, or worse.
const MAX_CONCAVE_CORNERS: usize = 4096;

/// A triangle of a fan. All after a polygon's first are marked by a negative first corner.
pub(super) fn fan_triangle([first, previous, next]: [i64; 3], is_first: bool) -> [i64; 3] {
    [if is_first { first } else { !first }, previous, next]
}

/// Takes the marks off, and replaces each fan that folds over itself. The triangles keep their polygon's winding.
pub(super) fn triangulate(faces: &mut Vec<[i64; 3]>, points: &[[f64; 3]]) -> Result<()> {
    let (mut start, mut kept) = (0, 0);
    while start < faces.len() {
        let (apex, end) =
            (faces[start][0], start + 1 + faces[start + 1..].iter().take_while(|face| face[0] < 0).count());
        let fan = &mut faces[start..end];
        fan.iter_mut().for_each(|face| face[0] = apex);
        let count = if fan.len() > 1 { mend(fan, points)? } else { 1 };
        faces.copy_within(start..start + count, kept);
        (start, kept) = (end, kept + count);
    }
    faces.truncate(kept);
    Ok(())
}

/// Leaves the polygon's triangles at the start of its fan, and counts them. A corner on a straight side may get none.
fn mend(fan: &mut [[i64; 3]], points: &[[f64; 3]]) -> Result<usize> {
    let normal_of = |face: &[i64; 3]| {
        let [a, b, c] = face.map(|corner| points[corner as usize]);
        [(1, 2), (2, 0), (0, 1)].map(|(i, j)| (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i]))
    };
    let normal = fan.iter().map(normal_of).fold([0.0; 3], |sum, part| [0, 1, 2].map(|axis| sum[axis] + part[axis]));
    let is_reversed =
        |face: &[i64; 3]| normal_of(face).iter().zip(normal).map(|(own, whole)| own * whole).sum::<f64>() < 0.0;
    if !fan.iter().any(is_reversed) || !normal.iter().all(|part| part.is_finite()) {
        return Ok(fan.len());
    }
    let count = fan.len() + 2;
    ensure!(
        count <= MAX_CONCAVE_CORNERS,
        Limit,
        "a concave face has at most {MAX_CONCAVE_CORNERS} corners, got {count}"
    );

    // Seen along the axis that is nearest to its normal.
    let axis = (0..3).fold(0, |best, axis| if normal[axis].abs() > normal[best].abs() { axis } else { best });
    let (corners, mut ears) =
        (Vec::from_iter(fan[0][..2].iter().copied().chain(fan.iter().map(|face| face[2]))), Vec::<usize>::new());
    let outline = corners.iter().map(|&corner| [1, 2].map(|step| points[corner as usize][(axis + step) % 3]));
    Earcut::new().earcut(outline, &[], &mut ears);
    for (face, ear) in fan.iter_mut().zip(ears.as_chunks::<3>().0) {
        *face = ear.map(|place| corners[place]);
        if normal_of(face)[axis] * normal[axis] < 0.0 {
            face.swap(1, 2);
        }
    }
    Ok(fan.len().min(ears.len() / 3))
}
