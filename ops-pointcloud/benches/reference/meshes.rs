//! Meshes, normals and alignment against PyTorch3D, whose values are `f32`.

use autograd::{Result, Tape, Var};
use harness::{Case, Tolerance};
use ops_pointcloud::{
    Alignment, Distance, Laplacian, Meshes, Similarity, cdist, estimate_normals, ico_sphere, mesh_edge_loss,
    mesh_laplacian_smoothing, mesh_normal_consistency, surface_distance,
};
use tensor_core::bail;

const TOLERANCE: Tolerance = Tolerance::OfLargest(2e-5);

pub(crate) fn run(case: &Case) -> Result<()> {
    if case.name() == "sphere" {
        return sphere(case);
    }
    let tape = Tape::new();
    let inputs: Vec<Var> =
        (0..).map_while(|index| case.input(&format!("x{index}")).ok()).map(|x| tape.watch(x)).collect();
    let (x, other) = (inputs[0].clone(), || inputs[1].clone());
    let meshes = || {
        let parts = inputs[0].value().split(0, &case.option::<Vec<usize>>("counts")?)?;
        Meshes::new(parts.into_iter().zip((0..).map_while(|index| case.input(&format!("faces{index}")).ok())))
    };
    let y = match case.name() {
        "edge" => mesh_edge_loss(x, &meshes()?, 0.3),
        "uniform" => mesh_laplacian_smoothing(x, &meshes()?, Laplacian::Uniform),
        "cot" => mesh_laplacian_smoothing(x, &meshes()?, Laplacian::Cotangent),
        "cotcurv" => mesh_laplacian_smoothing(x, &meshes()?, Laplacian::Curvature),
        "consistency" => mesh_normal_consistency(x, &meshes()?),
        "face_normals" => meshes()?.face_normals(x),
        "vertex_normals" => meshes()?.vertex_normals(x.clone())?.narrow(0, ..x.length(0)? - 1),
        "surface" => Ok(surface_distance(other(), x, &meshes()?)?.distances),
        "normals" => estimate_normals(x, 9),
        "cdist" => cdist(x, other(), Distance::Euclidean),
        "manhattan" => cdist(x, other(), Distance::Manhattan),
        "rigid" => flat(Alignment::new().between(x, other())?),
        "similar" => flat(Alignment::new().scales(true).reflects(true).between(x, other())?),
        "icp" => {
            let Similarity { rotation, translation, scale } =
                Alignment::new().icp(x.detach()?, other().detach()?)?.transform;
            flat(Similarity {
                rotation: tape.input(rotation),
                translation: tape.input(translation),
                scale: tape.input(scale),
            })
        }
        name => bail!(Format, "the case {name} is not known"),
    }?;
    case.expect("y", y.value(), TOLERANCE)?;
    if case.has("dx0") {
        let gradients = tape.backward_from([(y, case.input("dy")?)])?;
        for (index, input) in inputs.iter().enumerate() {
            case.expect(&format!("dx{index}"), &gradients.of(input)?, TOLERANCE)?;
        }
    }
    Ok(())
}

fn flat(Similarity { rotation, translation, scale }: Similarity<Var>) -> Result<Var> {
    Var::cat([rotation.flatten(1, 2)?, translation, scale.unsqueeze(1)?], 1)
}

/// PyTorch3D's icosahedron has four decimals.
fn sphere(case: &Case) -> Result<()> {
    let want = case.stored("y")?;
    case.compare("the vertices", ico_sphere(2)?.vertices(), &want, Tolerance::Mixed(1e-4))
}
