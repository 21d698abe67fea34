//! Spheres made by dividing an icosahedron.

use tensor_core::{Context, DType, Keep, Result, Tensor, ensure, located};

use super::Meshes;
use super::triangle::{Point, Triangle, dot, minus};

/// The level with 21 million faces.
const MOST_LEVELS: usize = 10;

/// One mesh on the unit sphere, in `f32`, whose normals point outwards. Level 0 is the icosahedron, and each further level cuts
/// every face into four, which gives 10·4ˡ + 2 vertices. The highest level is 10.
#[located]
pub fn ico_sphere(level: usize) -> Result<Meshes> {
    ensure!(level <= MOST_LEVELS, Limit, "ico_sphere: the level can be {MOST_LEVELS} at most, got {level}");
    let sphere = || {
        let mut sphere = (0..level).try_fold(icosahedron()?, |sphere, _| divided(&sphere))?;
        sphere.vertices = sphere.vertices.to_dtype(DType::F32)?;
        Result::<_>::Ok(sphere)
    };
    sphere().context("ico_sphere")
}

/// Its vertices are the cyclic shifts of (±1, ±φ, 0), and its faces the triples that are each other's nearest.
fn icosahedron() -> Result<Meshes> {
    let phi = 5f64.sqrt().midpoint(1.0);
    let corner = |index: usize| {
        let mut corner = [[-1.0, 1.0][index % 2], [phi, -phi][index / 2 % 2], 0.0];
        corner.rotate_right(index / 4);
        corner
    };
    let corners: [Point; 12] = std::array::from_fn(corner);
    let is_face = |face: &[i64; 3]| {
        let triangle @ Triangle([a, b, c]) = Triangle::of(&corners, face);
        let has_edges =
            [minus(a, b), minus(b, c), minus(c, a)].iter().all(|&side| (3.0..5.0).contains(&dot(side, side)));
        has_edges && face[0] < face[1].min(face[2]) && dot(triangle.normal(), a) > 0.0
    };
    let faces = (0..12 * 12 * 12).map(|index| [index / 144, index / 12 % 12, index % 12]).filter(is_face);
    on_sphere(
        &Tensor::from_slice(corners.as_flattened(), [12, 3])?,
        Tensor::from_vec(faces.flatten().collect(), [20, 3])?,
    )
}

/// Each edge gets a vertex in its middle.
fn divided(sphere: &Meshes) -> Result<Meshes> {
    let Meshes { vertices, faces, .. } = sphere;
    let (edges, faces) = (sphere.edges().as_slice::<i64>()?.as_chunks::<2>().0, faces.as_slice::<i64>()?.as_chunks().0);
    let first = vertices.length(0)?;
    let middle = |a: i64, b: i64| (first + edges.partition_point(|edge| *edge < [a.min(b), a.max(b)])) as i64;
    let mut corners = faces.iter().flat_map(|&[a, b, c]| {
        let (ab, bc, ca) = (middle(a, b), middle(b, c), middle(c, a));
        [a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca]
    });
    let faces = Tensor::from_fn([4 * faces.len(), 3], |_| corners.next().unwrap_or_default())?;
    on_sphere(&Tensor::cat(&[vertices.clone(), vertices.index_select(0, sphere.edges())?.mean_over(1)?], 0)?, faces)
}

fn on_sphere(vertices: &Tensor, faces: Tensor) -> Result<Meshes> {
    Meshes::new([((vertices / vertices.norm_over(Keep(1)))?, faces)])
}
