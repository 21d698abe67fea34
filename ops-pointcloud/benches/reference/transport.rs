//! The cases of the earth mover's distance and the Sinkhorn divergence.

use autograd::{Result, Tape, Tensor};
use harness::{Case, Tolerance};
use ops_pointcloud::{Distance, Emd, Plan, Sinkhorn};
use tensor_core::{DType, Device, Order};

use crate::{expect_gradients, generate, own_options, usual_tolerance, watch_clouds};

fn weights(case: &Case, name: &str) -> Result<Option<Tensor>> {
    case.has(name).then(|| case.stored(name)).transpose()
}

/// The exact solver has no kernel. On a device the other stands in for it, and is held to the same values.
fn most_exact(case: &Case) -> Emd {
    if case.device().is_cuda() { Emd::within(1e-13) } else { Emd::exact() }
}

fn on_cpu(mut plan: Plan) -> Result<Plan> {
    for tensor in [&mut plan.x_indices, &mut plan.y_indices, &mut plan.masses] {
        *tensor = tensor.to_device(Device::CPU)?;
    }
    Ok(plan)
}

pub(crate) fn emd(case: &Case) -> Result<()> {
    for (prefix, distance) in [("euclidean.", Distance::Euclidean), ("sqeuclidean.", Distance::Squared)] {
        let (tape, tolerance) = (Tape::new(), usual_tolerance(case));
        let name = |name: &str| format!("{prefix}{name}");
        let inputs = watch_clouds(case, &tape)?;
        let solve = |emd: Emd| {
            let given = |name| weights(case, name)?.map(|weights| weights.to_device(case.device())).transpose();
            let emd = emd.distance(distance).weights(given("a")?, given("b")?);
            let mut transport = emd.solve(inputs[0].clone(), inputs[1].clone())?;
            let plan = on_cpu(transport.plans.remove(0))?;
            require_feasible(case, &plan, distance)?;
            Result::<_>::Ok((transport.value, plan))
        };
        let optimum = case.stored(&name("value"))?.item()?;
        require_certificate(case, &solve(Emd::approximate())?.1, [optimum; 2])?;
        if harness::is_emulated() && inputs[0].shape()[0] > 1000 {
            continue;
        }

        let (value, plan) = solve(most_exact(case))?;
        case.expect(&name("value"), value.value(), tolerance)?;
        if case.has(&name("match")) {
            case.expect(&name("match"), &plan.y_indices, Tolerance::Exact)?;
        }
        if case.has(&name("plan_mass")) {
            let has_mass = plan.masses.greater_equal(1e-13)?;
            case.expect(&name("plan_i"), &plan.x_indices.masked_select(&has_mass)?, Tolerance::Exact)?;
            case.expect(&name("plan_j"), &plan.y_indices.masked_select(&has_mass)?, Tolerance::Exact)?;
            case.expect(&name("plan_mass"), &plan.masses.masked_select(&has_mass)?, tolerance)?;
        }
        if case.has(&name("grad_x")) {
            expect_gradients(case, [prefix, ""], &value.backward()?, &inputs, tolerance)?;
        }
    }
    Ok(())
}

/// The plan has the clouds' weights as its marginals and costs what it says. Between equals it is a permutation.
fn require_feasible(case: &Case, plan: &Plan, distance: Distance) -> Result<()> {
    let (x, y, tolerance) = (case.stored("x")?, case.stored("y")?, Tolerance::OfLargest(1e-11));
    for (points, name, indices) in [(&x, "a", &plan.x_indices), (&y, "b", &plan.y_indices)] {
        let size = points.length(0)?;
        let weights = weights(case, name)?.map_or_else(|| Tensor::ones([size], DType::F64), Ok)?;
        let marginal = Tensor::zeros([size], DType::F64)?.index_add(0, indices, &plan.masses)?;
        case.compare("a marginal", &marginal, &(&weights / weights.sum()?)?, tolerance)?;
        if case.text("kind") == Some("emd_equal") {
            let all = Tensor::from_fn([size], |index| index as i64)?;
            case.compare("the sorted matches", &indices.sort(0, Order::Ascending)?.0, &all, Tolerance::Exact)?;
        }
    }
    let lengths = (x.index_select(0, &plan.x_indices)? - y.index_select(0, &plan.y_indices)?)?.norm_over(-1)?;
    let costs = if distance == Distance::Squared { lengths.square()? } else { lengths };
    case.compare("the upper bound", &Tensor::scalar(plan.upper)?, &costs.dot(&plan.masses)?, tolerance)
}

/// The bounds are within 1% of each other, and enclose an optimum that lies in `least..=most`.
fn require_certificate(case: &Case, &Plan { lower, upper, .. }: &Plan, [least, most]: [f64; 2]) -> Result<()> {
    let slack = 1e-11 * most;
    let holds = lower <= most + slack && upper >= least - slack && upper - lower <= 0.01 * upper;
    case.require(holds, format_args!("the bounds {lower} and {upper} do not certify {least}"))
}

pub(crate) fn generated(case: &Case) -> Result<()> {
    let tape = Tape::inference();
    let [x, y] = generate(case, "emd")?.map(|points| tape.input(points));
    let bounds = [case.stored("emd.lower")?.item()?, case.stored("emd.upper")?.item()?];
    require_certificate(case, &Emd::approximate().solve(x.clone(), y.clone())?.plans[0], bounds)?;
    // The coordinates are exact in f32 and the solver works in f64, so a second run would be the same run. On a
    // device the certificate must do, since one multiprocessor would have to solve the whole pair.
    if case.dtype() == DType::F64 && !case.device().is_cuda() {
        case.expect("emd.upper", Emd::exact().solve(x, y)?.value.value(), Tolerance::OfLargest(1e-9))?;
    }
    Ok(())
}

pub(crate) fn sinkhorn(case: &Case) -> Result<()> {
    let (options, tape) = (own_options(case)?, Tape::new());
    let distance = if options["p"] == 1 { Distance::Euclidean } else { Distance::Squared };
    let blur = options["blur"].as_f64().unwrap_or(f64::NAN);
    let inputs = watch_clouds(case, &tape)?;
    let solve = |sinkhorn: Sinkhorn| {
        let sinkhorn = sinkhorn.distance(distance).blur(blur).weights(case.input("a")?, case.input("b")?);
        sinkhorn.solve(inputs[0].clone(), inputs[1].clone())
    };
    let tolerance = Tolerance::OfLargest(case.by_dtype(1e-7, 2e-3));
    if case.has("geomloss_value") {
        let annealed = solve(Sinkhorn::annealed().scaling(case.option("geomloss_scaling")?))?.value;
        // GeomLoss floors plain distances at 10⁻⁴.
        let tolerance = if distance == Distance::Euclidean { Tolerance::OfLargest(2e-3) } else { tolerance };
        case.expect("geomloss_value", annealed.value(), tolerance)?;
        case.expect("geomloss_grad_x", &annealed.backward_keeping_graph()?.of(&inputs[0])?, tolerance)?;
    }
    let converged = solve(Sinkhorn::converged().tolerance(case.by_dtype(1e-10, 0.0)))?;
    case.expect("value", converged.value.value(), tolerance)?;
    case.expect("ot_xy", &Tensor::scalar(converged.convergence[0].transport_cost)?, tolerance)?;
    expect_gradients(case, ["", ""], &converged.value.backward()?, &inputs, tolerance)
}
