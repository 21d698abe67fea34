//! The cases of the ops that search for neighbours.

use autograd::{Result, Tape, Var};
use harness::{Case, Tolerance};
use ops_pointcloud::{
    Batch, BatchReduction, Chamfer, Distance, FarthestPoints, Metrics, Neighbours, PointReduction, Start, Terms,
    ball_query, knn, nndistance,
};
use tensor_core::DType;

use crate::{expect_gradients, generate, own_options, usual_tolerance, watch_clouds};

fn counts(case: &Case, name: &str) -> Result<Vec<usize>> {
    Ok(case.stored(name)?.to_vec::<i64>()?.into_iter().map(|count| count as usize).collect())
}

fn ragged<'t>(case: &Case, [x, y]: [Var<'t>; 2]) -> Result<[Batch<Var<'t>>; 2]> {
    Ok([Batch::ragged(x, counts(case, "x_lengths")?), Batch::ragged(y, counts(case, "y_lengths")?)])
}

fn expect_neighbours(case: &Case, [prefix, suffix]: [&str; 2], found: &Neighbours) -> Result<()> {
    case.expect(&format!("{prefix}idx{suffix}"), &found.indices, Tolerance::Exact)?;
    case.expect(&format!("{prefix}dist{suffix}"), found.distances.value(), usual_tolerance(case))
}

pub(crate) fn nearest(case: &Case) -> Result<()> {
    let tape = Tape::new();
    let inputs = watch_clouds(case, &tape)?;
    let [from_x, from_y] = nndistance(inputs[0].clone(), inputs[1].clone())?;
    expect_neighbours(case, ["", "_x"], &from_x)?;
    expect_neighbours(case, ["", "_y"], &from_y)?;
    let seeds = [(from_x.distances, case.input("up_x")?), (from_y.distances, case.input("up_y")?)];
    expect_gradients(case, ["", ""], &tape.backward_from(seeds)?, &inputs, usual_tolerance(case))
}

pub(crate) fn several(case: &Case) -> Result<()> {
    for (prefix, distance) in [("norm1.", Distance::Manhattan), ("norm2.", Distance::Squared)] {
        let tape = Tape::new();
        let inputs = watch_clouds(case, &tape)?;
        let [x, y] = ragged(case, inputs.clone())?;
        let found = knn(x, y, case.option("k")?, distance)?;
        expect_neighbours(case, [prefix, ""], &found)?;
        let gradients = tape.backward_from([(found.distances, case.input("up")?)])?;
        expect_gradients(case, [prefix, ""], &gradients, &inputs, usual_tolerance(case))?;
    }
    Ok(())
}

pub(crate) fn ball(case: &Case) -> Result<()> {
    let tape = Tape::new();
    let [x, y] = ragged(case, watch_clouds(case, &tape)?)?;
    expect_neighbours(case, ["", ""], &ball_query(x, y, case.option("k")?, case.stored("radius")?.item()?)?)
}

pub(crate) fn farthest(case: &Case) -> Result<()> {
    let tape = Tape::new();
    let x = Batch::ragged(tape.input(case.input("x")?), counts(case, "lengths")?);
    let sampler = FarthestPoints::ragged(counts(case, "k")?).start(Start::Index(case.option("start")?));
    case.expect("idx", &sampler.sample(x)?, Tolerance::Exact)
}

pub(crate) fn chamfer(case: &Case) -> Result<()> {
    let (options, tape) = (own_options(case)?, Tape::new());
    let mut chamfer = Chamfer::new()
        .distance(if options["norm"] == 1 { Distance::Manhattan } else { Distance::Squared })
        .single_directional(options["single_directional"] == true)
        .oriented_normals(options["abs_cosine"] == false)
        .point_reduction(match options["point_reduction"].as_str() {
            Some("sum") => PointReduction::Sum,
            Some("max") => PointReduction::Max,
            _ => PointReduction::Mean,
        })
        .batch_reduction(match options["batch_reduction"].as_str() {
            Some("mean") => BatchReduction::Mean,
            Some("sum") => BatchReduction::Sum,
            _ => BatchReduction::None,
        });
    if options["weights"] == true {
        chamfer = chamfer.weights(case.stored("weights")?.to_vec()?);
    }
    let inputs = watch_clouds(case, &tape)?;
    let [x, y] =
        if options["lengths"] == true { ragged(case, inputs.clone())? } else { inputs.clone().map(Batch::from) };
    let watch_normals =
        || Result::<_>::Ok([tape.watch(case.input("x_normals")?), tape.watch(case.input("y_normals")?)]);
    let normals = (options["normals"] == true).then(watch_normals).transpose()?;

    let outputs = match (normals.clone(), options["point_reduction"].is_null()) {
        (None, false) => vec![("loss".to_owned(), chamfer.loss(x, y)?)],
        (None, true) => name_terms("loss", chamfer.terms(x, y)?),
        (Some(normals), false) => {
            let both = chamfer.loss_with_normals(x, y, normals)?;
            vec![("loss".to_owned(), both.points), ("normal_loss".to_owned(), both.normals)]
        }
        (Some(normals), true) => {
            let both = chamfer.terms_with_normals(x, y, normals)?;
            [name_terms("loss", both.points), name_terms("normal_loss", both.normals)].concat()
        }
    };
    let (tolerance, mut seeds) = (usual_tolerance(case), Vec::new());
    for (name, output) in outputs {
        case.expect(&name, output.value(), tolerance)?;
        seeds.push((output.clone(), output.value().full_like(1.0)?));
    }
    let gradients = tape.backward_from(seeds)?;
    expect_gradients(case, ["", ""], &gradients, &inputs, tolerance)?;
    normals.map_or(Ok(()), |normals| expect_gradients(case, ["", "_normals"], &gradients, &normals, tolerance))
}

fn name_terms<'t>(name: &str, terms: Terms<'t>) -> Vec<(String, Var<'t>)> {
    ["x", "y"]
        .map(|side| format!("{name}_{side}"))
        .into_iter()
        .zip([terms.from_x].into_iter().chain(terms.from_y))
        .collect()
}

pub(crate) fn metrics(case: &Case) -> Result<()> {
    let (tape, tolerance) = (Tape::new(), usual_tolerance(case));
    let [x, y] = watch_clouds(case, &tape)?;
    let metrics = Metrics::new(x.clone(), y)?;
    let scores = metrics.f_score(case.option("tau")?)?;
    case.expect("precision", &scores.precision, tolerance)?;
    case.expect("recall", &scores.recall, tolerance)?;
    case.expect("fscore", &scores.f_score, tolerance)?;
    case.expect("hausdorff", &metrics.hausdorff()?, tolerance)?;
    case.expect("cd_l2", metrics.cd_l2()?.value(), tolerance)?;
    let density_aware = metrics.density_aware(case.option("alpha")?, case.option("lambda")?)?;
    for (name, loss) in [("cd_l1", metrics.cd_l1()?), ("dcd", density_aware)] {
        case.expect(name, loss.value(), tolerance)?;
        case.expect(&format!("{name}_grad_x"), &loss.backward_keeping_graph()?.of(&x)?, tolerance)?;
    }
    Ok(())
}

pub(crate) fn generated(case: &Case) -> Result<()> {
    let (tape, tolerance) = (Tape::inference(), Tolerance::OfLargest(case.by_dtype(1e-9, 1e-5)));
    let [x, y] = generate(case, "chamfer")?.map(|points| tape.input(points));
    for (name, found) in ["x", "y"].iter().zip(nndistance(x, y)?) {
        case.expect(&format!("chamfer.mean_sq_{name}"), &found.distances.value().mean()?, tolerance)?;
        case.expect(&format!("chamfer.max_sq_{name}"), &found.distances.value().max()?, tolerance)?;
        // Some runners-up are nearer to the nearest than f32 can tell.
        if case.dtype() == DType::F64 {
            case.expect(&format!("chamfer.idx_sum_{name}"), &found.indices.sum()?, Tolerance::Exact)?;
        }
    }
    Ok(())
}
