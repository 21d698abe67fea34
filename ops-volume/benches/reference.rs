//! Runs the reference files of sampling, the losses, geometry, inference and the scores.

use std::process::ExitCode;

use autograd::{Result, Tape, Tensor, Var};
use harness::{Case, Tolerance, Verdict};
use ops_volume::{
    Connectivity, DiceCrossEntropy, Focal, Grid, Interpolation, Labels, Outside, Sampler, Scan, Score, SlidingWindow,
    affine_grid, bending_energy, diffusion, integrate_velocity, jacobian_determinant, local_cross_correlation, scores,
    warp,
};
use tensor_core::geometry::Affine;

fn main() -> ExitCode {
    harness::run_reference(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"), |case| {
        let check: fn(&Case) -> Result<()> = match case.text("kind").unwrap_or_default() {
            "grid_sample" => |case| op(case, |[x, grid]| sampler(case)?.grid_sample(x, grid)),
            "affine_grid" => |case| {
                op(case, |[theta]| {
                    affine_grid(theta, &case.option::<Vec<usize>>("sides")?, case.option("align_corners")?)
                })
            },
            "warp" => |case| op(case, |[x, field]| warp(x, field)),
            "integrate_velocity" => |case| op(case, |[field]| integrate_velocity(field, case.option("squarings")?)),
            "diffusion" => |case| op(case, |[field]| diffusion(field)),
            "bending_energy" => |case| op(case, |[field]| bending_energy(field)),
            "local_cross_correlation" => {
                |case| op(case, |[x, y]| local_cross_correlation(x, y, case.option("window")?))
            }
            "jacobian_determinant" => |case| op(case, |[field]| jacobian_determinant(field)),
            "dice" => |case| op(case, |[logits]| dice(case)?.forward(logits, case.input("labels")?)),
            "focal" => |case| op(case, |[logits]| focal(case)?.forward(logits, case.input("labels")?)),
            "reorient" => |case| expect_scan(case, &scan(case)?.reorient(&case.option::<String>("code")?)?),
            "spacing" => |case| expect_scan(case, &scan(case)?.to_spacing(case.option("spacing")?)?),
            "onto" => onto,
            "intensities" => intensities,
            "components" => components,
            "windows" => windows,
            "scores" => all_scores,
            _ => return Ok(Verdict::Unknown),
        };
        if case.has("affine") && case.device().is_cuda() {
            return Ok(Verdict::Skipped("volumes live on the CPU"));
        }
        check(case).map(|()| Verdict::Passed)
    })
}

fn tolerance(case: &Case) -> Tolerance {
    Tolerance::OfLargest(case.by_dtype(1e-11, 2e-5))
}

/// For what MONAI computes in `f32`, whatever it is given.
const SINGLE: Tolerance = Tolerance::OfLargest(2e-5);

/// Compares the value and the gradients of `x0`, `x1` and so on.
fn op<const N: usize>(case: &Case, function: impl for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>) -> Result<()> {
    let tolerance = if case.text("kind") == Some("focal") { SINGLE } else { tolerance(case) };
    let (tape, inputs) =
        (Tape::new(), (0..N).map(|index| case.input(&format!("x{index}"))).collect::<Result<Vec<_>>>()?);
    let inputs: [Var; N] = std::array::from_fn(|index| tape.watch(inputs[index].clone()));
    let y = function(inputs.clone())?;
    case.expect("y", y.value(), tolerance)?;
    let gradients = tape.backward_from([(y, case.input("upstream")?)])?;
    (0..N).try_for_each(|index| case.expect(&format!("d_x{index}"), &gradients.of(&inputs[index])?, tolerance))
}

fn sampler(case: &Case) -> Result<Sampler> {
    let interpolation = match case.text("mode") {
        Some("nearest") => Interpolation::Nearest,
        Some("bicubic") => Interpolation::Cubic,
        _ => Interpolation::Linear,
    };
    let outside = match case.text("padding_mode") {
        Some("border") => Outside::Border,
        Some("reflection") => Outside::Reflection,
        _ => Outside::Zeros,
    };
    Ok(Sampler::new().interpolation(interpolation).outside(outside).align_corners(case.option("align_corners")?))
}

fn number(case: &Case, key: &str, default: f64) -> Result<f64> {
    Ok(case.option::<Option<f64>>(key)?.unwrap_or(default))
}

fn dice(case: &Case) -> Result<DiceCrossEntropy> {
    let loss = DiceCrossEntropy::new()
        .smoothing(number(case, "smooth_nr", 1e-5)?, number(case, "smooth_dr", 1e-5)?)
        .factors(number(case, "lambda_dice", 1.0)?, number(case, "lambda_ce", 1.0)?)
        .label_smoothing(number(case, "label_smoothing", 0.0)?);
    let switches = [
        ("include_background", "false", DiceCrossEntropy::without_background as fn(_) -> _),
        ("squared_pred", "true", DiceCrossEntropy::squared),
        ("jaccard", "true", DiceCrossEntropy::jaccard),
        ("batch", "true", DiceCrossEntropy::over_batch),
        ("reduction", "sum", DiceCrossEntropy::sum),
    ];
    let loss =
        switches.iter().filter(|(key, value, _)| case.text(key) == Some(value)).fold(loss, |loss, (.., set)| set(loss));
    Ok(case.option::<Option<Vec<f64>>>("weight")?.into_iter().fold(loss, DiceCrossEntropy::class_weights))
}

fn focal(case: &Case) -> Result<Focal> {
    let loss = if case.option("use_softmax")? { Focal::new() } else { Focal::new().sigmoid() };
    let loss =
        case.option::<Option<f64>>("alpha")?.into_iter().fold(loss.gamma(number(case, "gamma", 2.0)?), Focal::alpha);
    Ok(case.option::<Option<Vec<f64>>>("weight")?.into_iter().fold(loss, Focal::class_weights))
}

/// The grid of the last three axes of the tensor `voxels`.
fn grid(case: &Case, voxels: &str, affine: &str) -> Result<Grid> {
    let (entries, voxels) = (case.stored(affine)?.to_vec::<f64>()?, case.stored(voxels)?);
    let affine: Affine = std::array::from_fn(|row| std::array::from_fn(|column| entries[4 * row + column]));
    Grid::new(std::array::from_fn(|axis| voxels.shape()[voxels.rank() - 3 + axis]), affine)
}

fn scan(case: &Case) -> Result<Scan> {
    Scan::new(case.input("x")?, grid(case, "x", "affine")?)
}

fn labels(case: &Case, name: &str) -> Result<Labels> {
    Labels::new(case.input(name)?, grid(case, name, "affine")?)
}

fn expect_scan(case: &Case, scan: &Scan) -> Result<()> {
    let tolerance = if case.text("kind") == Some("spacing") { SINGLE } else { tolerance(case) };
    case.expect("y", scan.data(), tolerance)?;
    case.expect(
        "new_affine",
        &Tensor::from_slice(scan.grid().affine().as_flattened(), [3, 4])?,
        Tolerance::Mixed(1e-12),
    )
}

fn onto(case: &Case) -> Result<()> {
    let grid = grid(case, "y", "new_affine")?;
    expect_scan(case, &scan(case)?.onto(&grid)?)?;
    case.expect("moved", labels(case, "labels")?.onto(&grid)?.data(), Tolerance::Exact)
}

fn intensities(case: &Case) -> Result<()> {
    let (mask, tolerance) = (labels(case, "labels")?, tolerance(case));
    case.expect("z_scores", scan(case)?.z_scores(&mask)?.data(), tolerance)?;
    case.expect("window", scan(case)?.percentile_window(5.0, 90.0, &mask)?.data(), tolerance)?;
    case.expect("blurred", scan(case)?.blur(1.2)?.data(), tolerance)?;
    case.expect("gamma", scan(case)?.gamma(0.7)?.data(), SINGLE)?;
    case.expect("distances", &mask.distance_transform()?.into_data().squeeze(0)?, Tolerance::Mixed(1e-6))
}

fn components(case: &Case) -> Result<()> {
    let connectivity =
        [Connectivity::Faces, Connectivity::Edges, Connectivity::Corners][case.option::<usize>("connectivity")? - 1];
    case.expect("y", labels(case, "labels")?.largest_components(connectivity)?.data(), Tolerance::Exact)
}

fn windows(case: &Case) -> Result<()> {
    let (scan, gain) = (scan(case)?, case.input("gain")?);
    let windows = SlidingWindow::new([2, 3, 4].map(|axis| gain.shape()[axis])).overlap(case.option("overlap")?);
    case.expect("y", windows.logits(&scan, |x| x * &gain)?.data(), SINGLE)?;
    case.compare(
        "labels",
        windows.labels(&scan, |x| x * &gain)?.data(),
        &case.stored("y")?.argmax(0)?,
        Tolerance::Exact,
    )
}

fn all_scores(case: &Case) -> Result<()> {
    let row = |score: &Score| {
        let (mean, directed) = (score.mean_surface_distance(), score.directed_mean_surface_distance());
        let surface_dice = score.surface_dice(case.option("tolerance")?)?;
        Tensor::from_slice(&[score.dice(), score.hausdorff(), score.hausdorff_95(), mean, directed, surface_dice], [6])
    };
    let rows =
        scores(&labels(case, "labels")?, &labels(case, "truth")?)?.iter().map(row).collect::<Result<Vec<_>>>()?;
    case.expect("y", &Tensor::stack(&rows, 0)?, Tolerance::Mixed(1e-6))
}
