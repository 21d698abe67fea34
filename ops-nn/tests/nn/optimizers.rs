use autograd::check::{scrambled, sweep_allocations};
use autograd::{Gradients, Layer, Module, Param, Result, Tape, Tensor, Var};
use ops_nn::{Adagrad, Adam, AdamW, BatchNorm, Lbfgs, Optimizer, ParamGroup, Resumable, Sgd, mse, schedule};
use tensor_core::cpu::{parallel, simd};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, ErrorKind};

use crate::support::{assert_close, assert_fails, contents, normal, numbers};

type Maker = fn(&[Param]) -> Box<dyn Optimizer>;

const MAKERS: [Maker; 5] = [
    |params| Box::new(Sgd::new(params, 0.1).weight_decay(0.1)),
    |params| Box::new(Sgd::new(params, 0.1).momentum(0.9).nesterov(true)),
    |params| Box::new(Adam::new(params, 0.1)),
    |params| Box::new(AdamW::new(params, 0.1)),
    |params| Box::new(Adagrad::new(params, 0.1).initial_sum(0.5)),
];

/// One param of each dtype, the first with awkward strides.
fn params(len: usize) -> Result<Vec<Param>> {
    Ok(vec![Param::new(scrambled(&normal(&[3, 4], 1))?), Param::new(normal(&[len], 2).to_dtype(DType::F32)?)])
}

/// The gradients of ½Σp², which share their storage with the params.
fn pull(params: &[Param]) -> Result<Gradients> {
    let mut gradients = Gradients::new();
    params.iter().try_for_each(|param| gradients.insert(param, param.value()))?;
    Ok(gradients)
}

fn snapshot(params: &[Param], optimizer: &dyn Resumable) -> Result<Vec<Tensor>> {
    Ok(params.iter().map(Param::value).chain(optimizer.state()?.into_values()).collect())
}

#[test]
fn steps_do_not_depend_on_threads_or_instructions() -> Result<()> {
    for make in MAKERS {
        let run = |params: Vec<Param>| {
            let mut optimizer = make(&params);
            (0..3).try_for_each(|_| optimizer.step(pull(&params)?)).map(|()| contents(&params))
        };
        let want = run(params(70_001)?)?;
        for level in simd::levels() {
            assert!(simd::with_level(level, || parallel::with_threads(1, || run(params(70_001)?)))? == want);
        }
        let tail = Param::new(params(70_001)?[1].value().narrow(0, 69_990..)?);
        assert_eq!(run(vec![tail])?[0], want[1][69_990..]);
    }
    Ok(())
}

#[test]
fn a_step_is_all_or_nothing() -> Result<()> {
    for (make, earlier_steps) in MAKERS.into_iter().flat_map(|make| [(make, 0), (make, 1)]) {
        let build = || {
            let params = params(5)?;
            let mut optimizer = make(&params);
            (0..earlier_steps).try_for_each(|_| optimizer.step(pull(&params)?))?;
            // A held state makes the step copy the moments too.
            Ok((optimizer.state()?, params, optimizer))
        };
        sweep_allocations(
            build,
            |(_, params, optimizer)| optimizer.step(pull(params)?).map(|()| Vec::new()),
            |(_, params, optimizer)| snapshot(params, optimizer.as_ref()),
        )?;
    }
    Ok(())
}

#[test]
fn a_forgotten_param_or_a_bad_option_changes_nothing() -> Result<()> {
    let params = params(5)?;
    let before = contents(&params);
    let ways_out = ["adam", "optimizers.rs", "Add", "freeze", "subset"];
    assert_fails(Adam::new(&params[0], 0.1).step(pull(&params)?), &ways_out);
    assert_fails(Adam::new(&params, f64::NAN).step(pull(&params)?), &["rate", "NaN"]);
    assert_fails(AdamW::new(&params, 0.1).betas(0.9, 1.0).step(pull(&params)?), &["adamw", "betas"]);
    assert_fails(Sgd::new(&params, 0.1).nesterov(true).step(pull(&params)?), &["sgd", "momentum"]);
    let mut grouped = Adagrad::new(&params, 0.1).group(&params[1], ParamGroup::new().weight_decay(-1.0));
    assert_fails(grouped.step(pull(&params)?), &["weight decay", "-1"]);
    let stale = pull(&params)?;
    params.set_dtype(DType::F64)?;
    assert_fails(Sgd::new(&params, 0.1).step(stale), &["f32", "f64"]);
    assert_eq!(contents(&params), before);
    Ok(())
}

/// The gradients of [`pull`], with `value` as the last element of the one at `place`.
fn spoilt(params: &[Param], place: usize, value: f64) -> Result<Gradients> {
    let (mut gradients, own) = (pull(params)?, params[place].value());
    let mut values = numbers(&own);
    values[own.len() - 1] = value;
    gradients.insert(&params[place], Tensor::from_vec(values, own.shape())?.to_dtype(own.dtype())?)?;
    Ok(gradients)
}

#[test]
fn a_gradient_that_is_not_finite_is_refused_and_the_run_goes_on() -> Result<()> {
    for make in MAKERS {
        let (spoiled, clean) = (params(140_001)?, params(140_001)?);
        let (mut optimizer, mut twin) = (make(&spoiled), make(&clean));
        for (place, value) in [(1, f64::NAN), (0, f64::NAN), (1, f64::INFINITY), (0, f64::NEG_INFINITY)] {
            let outcome = optimizer.step(spoilt(&spoiled, place, value)?);
            assert_eq!(outcome.as_ref().err().map(|error| error.kind()), Some(ErrorKind::Numerical));
            assert_fails(outcome, &[&format!("`{place}`"), "optimizers.rs", "Skip this batch"]);
            optimizer.step(pull(&spoiled)?)?;
            twin.step(pull(&clean)?)?;
        }
        let (got, want) = (snapshot(&spoiled, &*optimizer)?, snapshot(&clean, &*twin)?);
        assert!(got.iter().map(numbers).eq(want.iter().map(numbers)));
    }
    Ok(())
}

#[test]
fn a_huge_gradient_is_refused_only_if_the_update_would_overflow() -> Result<()> {
    for make in &MAKERS[2..] {
        let params = params(5)?;
        let (mut optimizer, before) = (make(&params), contents(&params));
        assert_fails(optimizer.step(spoilt(&params, 1, 1e21)?), &["`1`", "1.0e21", "overflows f32", "clip_values"]);
        assert_fails(optimizer.step(spoilt(&params, 0, -1e200)?), &["`0`", "overflows f64"]);
        assert_eq!(contents(&params), before);
        optimizer.step(spoilt(&params, 1, 1e19)?)?;
        assert_close(&[contents(&params)[1][4]], &[before[1][4] - 0.1], 2e-3);
    }
    // Adagrad's sum has room for three such squares.
    let params = params(5)?;
    let mut adagrad = Adagrad::new(&params, 0.1);
    (0..3).try_for_each(|_| adagrad.step(spoilt(&params, 1, 1e19)?))?;
    assert_fails(adagrad.step(spoilt(&params, 1, 1e19)?), &["overflows"]);
    assert_fails(Sgd::new(&params, 10.0).step(spoilt(&params, 1, 1e38)?), &["overflows"]);
    Sgd::new(&params, 1.0).step(spoilt(&params, 1, 1e21)?)?;
    assert_close(&[contents(&params)[1][4]], &[-1e21], 1e-6);
    Ok(())
}

#[test]
fn a_state_needs_the_options_that_it_was_saved_with() -> Result<()> {
    let params = params(5)?;
    let (adam, adagrad) = (|| Adam::new(&params, 0.1), || Adagrad::new(&params, 0.1));
    let sgd = || Sgd::new(&params, 0.1).momentum(0.9);
    let pairs: [([Box<dyn Optimizer>; 2], &str); 11] = [
        ([Box::new(adam()), Box::new(adam().betas(0.8, 0.999))], "betas"),
        ([Box::new(adam()), Box::new(adam().betas(0.9, 0.99))], "betas"),
        ([Box::new(adam()), Box::new(adam().epsilon(1e-6))], "epsilon"),
        ([Box::new(adam()), Box::new(adam().weight_decay(0.1))], "weight_decay"),
        ([Box::new(adam()), Box::new(adam().group(&params[1], ParamGroup::new().rate_factor(0.5)))], "1.rate_factor"),
        ([Box::new(adam()), Box::new(adam().group(&params[0], ParamGroup::new().weight_decay(0.5)))], "0.weight_decay"),
        ([Box::new(adam()), Box::new(AdamW::new(&params, 0.1).weight_decay(0.0))], "that kind"),
        ([Box::new(sgd()), Box::new(sgd().momentum(0.0))], "momentum"),
        ([Box::new(sgd()), Box::new(sgd().dampening(0.1))], "dampening"),
        ([Box::new(sgd()), Box::new(sgd().nesterov(true))], "nesterov"),
        ([Box::new(adagrad()), Box::new(adagrad().rate_decay(0.1))], "rate_decay"),
    ];
    for (mut pair, option) in pairs {
        pair.iter_mut().try_for_each(|optimizer| optimizer.step(pull(&params)?))?;
        for own in 0..2 {
            let (own_state, other_state) = (pair[own].state()?, pair[1 - own].state()?);
            assert_fails(pair[own].set_state(&other_state), &[option]);
            pair[own].set_state(&own_state)?;
        }
    }
    assert_fails(Lbfgs::new(&params).history(3).set_state(&Lbfgs::new(&params).state()?), &["history", "10", "3"]);
    Ok(())
}

#[test]
fn groups_ties_and_absent_gradients() -> Result<()> {
    let [tied, slow, idle] = [0; 3].map(|_| Param::new(Tensor::scalar(1.0f64).unwrap()));
    let slow_group = ParamGroup::new().rate_factor(0.5).weight_decay(0.0);
    let mut optimizer = Sgd::new((&tied, &tied, &slow, &idle), 1.0).weight_decay(1.0).group(&slow, slow_group);
    optimizer.set_rate(0.25);
    optimizer.step(pull(&[tied.clone(), slow.clone()])?)?;
    assert_eq!(contents(&[tied, slow, idle]).concat(), [0.5, 0.875, 1.0]);
    Ok(())
}

#[test]
fn namesakes_are_numbered_and_a_dead_params_name_is_free_again() -> Result<()> {
    let new = || Tensor::scalar(1.0f64).map(|value| [Param::new(value)]);
    let (first, second, third, fourth) = (new()?, new()?, new()?, new()?);
    let mut optimizer = Sgd::new(&first, 0.1).group(&second, ParamGroup::new()).group(&third, ParamGroup::new());
    drop(second);
    optimizer.step(pull(&third)?)?;
    optimizer.add_group(&fourth, ParamGroup::new());
    optimizer.step(pull(&fourth)?)?;
    assert!(optimizer.state()?.keys().filter(|name| name.ends_with("steps")).eq(["sgd.0#2.steps", "sgd.0#3.steps"]));
    Ok(())
}

#[test]
fn adagrad_decays_its_rate() -> Result<()> {
    let params = [Param::new(Tensor::scalar(3.0f64)?)];
    let mut optimizer = Adagrad::new(&params, 1.0).initial_sum(16.0).rate_decay(1.0).epsilon(0.0);
    (0..2).try_for_each(|_| optimizer.step(pull(&params)?))?;
    assert_close(&contents(&params)[0], &[2.4 - 0.5 * 2.4 / f64::sqrt(25.0 + 2.4 * 2.4)], 1e-15);
    Ok(())
}

#[test]
fn updates_are_in_place_and_state_goes_with_its_param() -> Result<()> {
    let account = Account::new(Device::CPU);
    account.run(|| {
        let param = Param::new(normal(&[1000], 1));
        let (mut optimizer, mut gradients, storage) =
            (Adam::new(&param, 0.1), Gradients::new(), param.value().storage_id());
        gradients.insert(&param, normal(&[1000], 2))?;
        optimizer.step(gradients)?;
        assert!(param.value().storage_id() == storage && account.usage().live == 3 * 8000);
        drop(param);
        optimizer.step(Gradients::new())?;
        assert_eq!(account.usage().live, 0);
        Ok(())
    })
}

#[test]
fn state_carries_over_to_a_twin_and_to_another_dtype() -> Result<()> {
    for make in MAKERS {
        let (first, second) = (params(5)?, params(5)?);
        let (mut original, mut twin) = (make(&first), make(&second));
        original.set_rate(0.05);
        original.step(pull(&first)?)?;
        second.copy_from(&first)?;
        twin.set_state(&original.state()?)?;
        second.set_dtype(DType::F64)?;
        original.step(pull(&first)?)?;
        twin.step(pull(&second)?)?;
        assert_close(&contents(&second).concat(), &contents(&first).concat(), 1e-6);
        assert_fails(make(&first[..1]).set_state(&original.state()?), &["not expected", "1.steps"]);
    }
    Ok(())
}

fn rosenbrock<'t>(tape: &'t Tape, point: &Param) -> Result<Var<'t>> {
    let (x, y) = (tape.param(point)?.narrow(0, ..9)?, tape.param(point)?.narrow(0, 1..)?);
    (((y - x.clone().square())?.square()? * 100.0)? + (1.0 - x)?.square())?.sum()
}

#[test]
fn lbfgs_solves_rosenbrock_and_resumes_exactly() -> Result<()> {
    let start = || Tensor::full([10], -1.2, DType::F64).map(Param::new);
    let (point, twin_point) = (start()?, start()?);
    let (mut optimizer, mut twin) = (Lbfgs::new(&point).max_iterations(5), Lbfgs::new(&twin_point).max_iterations(200));
    optimizer.step(|tape| rosenbrock(tape, &point))?;
    twin_point.set(point.value())?;
    twin.set_state(&optimizer.state()?)?;
    let mut evaluations = 0;
    let loss = optimizer.max_iterations(200).step(|tape| {
        evaluations += 1;
        rosenbrock(tape, &point)
    })?;
    assert!(loss < 1e-14 && evaluations < 150, "{loss} after {evaluations} evaluations");
    assert_close(&numbers(&point.value()), &[1.0; 10], 1e-6);
    assert_eq!(twin.step(|tape| rosenbrock(tape, &twin_point))?, loss);
    Ok(())
}

#[test]
fn lbfgs_backs_away_from_nan_and_undoes_a_failed_step() -> Result<()> {
    let x = Param::new(Tensor::scalar(0.5f32)?);
    Lbfgs::new(&x).step(|tape| ((tape.param(&x)? * 100.0)? - tape.param(&x)?.ln())?.sum())?;
    assert_close(&numbers(&x.value()), &[0.01], 1e-5);
    assert_fails(Lbfgs::new(&x).step(|tape| tape.param(&x)? * f64::NAN), &["lbfgs", "NaN"]);
    let other = Param::new(Tensor::scalar(0.5f32)?);
    assert_fails(Lbfgs::new(&x).step(|tape| tape.param(&x)? * &other), &["lbfgs", "not given"]);
    let build = || {
        let point = Param::new(normal(&[10], 1));
        Ok((Lbfgs::new(&point).max_iterations(2), [point]))
    };
    sweep_allocations(
        build,
        |(optimizer, [point])| optimizer.step(|tape| tape.param(point)?.exp()?.sum()).map(|_| Vec::new()),
        |(optimizer, point)| snapshot(point, optimizer),
    )
    .map(drop)
}

#[test]
fn lbfgs_names_a_bad_gradient_and_moves_running_statistics_once() -> Result<()> {
    let (norm, twin, root) = (BatchNorm::new(2)?, BatchNorm::new(2)?, Param::new(Tensor::scalar(0.0f32)?));
    let (x, mut optimizer) = (normal(&[8, 2], 0).to_dtype(DType::F32)?, Lbfgs::new((&norm, &root)));
    let outcome = optimizer.step(|tape| mse(norm.forward(tape.input(x.clone()))?, 1.0)? + tape.param(&root)?.sqrt());
    assert_fails(outcome, &["lbfgs", "`1`", "inf"]);
    assert_eq!(contents(&norm), contents(&twin));
    assert!(optimizer.step(|tape| mse(norm.forward(tape.input(x.clone()))?, 1.0))? < 1e-6);
    twin.forward(Tape::new().input(x))?;
    assert_eq!(contents(&norm)[2..], contents(&twin)[2..]);
    Ok(())
}

#[test]
fn schedules_have_their_rates() -> Result<()> {
    let first = |schedule: &dyn Fn(usize) -> f64| (0..7).map(schedule).collect::<Vec<_>>();
    assert_eq!(first(&schedule::exponential(64.0, 0.5)), [64.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0]);
    assert_eq!(first(&schedule::step_decay(4.0, 0.5, 3)?), [4.0, 4.0, 4.0, 2.0, 2.0, 2.0, 1.0]);
    assert_eq!(first(&schedule::warm_up(4, schedule::exponential(4.0, 0.5))), [1.0, 2.0, 3.0, 4.0, 4.0, 2.0, 1.0]);
    let root = 0.5f64.sqrt();
    let restarts = schedule::cosine_with_restarts(3.0, 1.0, 2, 2)?;
    assert_close(&first(&restarts), &[3.0, 2.0, 3.0, 2.0 + root, 2.0, 2.0 - root, 3.0], 1e-15);
    assert!(restarts(usize::MAX) >= 1.0);
    assert_close(&[schedule::cosine_with_restarts(3.0, 1.0, 2, 1)?(usize::MAX)], &[2.0], 1e-15);
    assert_fails(schedule::cosine(1.0, 0.0, 0), &["cosine"]);

    let (mut plateau, mut rate) = (schedule::Plateau::new(0.5, 1)?.lowest_rate(0.3), 1.0);
    let rates = [5.0, 4.0, 3.9999, f64::NAN, 4.0, 3.0, 3.0, 3.0].map(|loss| {
        rate = plateau.observe(loss, rate).unwrap();
        rate
    });
    assert_eq!(rates, [1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.3]);
    let saved = r#"{"factor":0.5,"patience":1,"threshold":0.0001,"lowest_rate":0.3,"best":3.0,"stalls":0}"#;
    assert_eq!(serde_json::from_str::<schedule::Plateau>(saved).unwrap(), plateau);
    assert_fails(plateau.observe(1.0, f64::NAN), &["plateau", "NaN"]);
    assert_fails(plateau.threshold(-1.0).observe(1.0, 1.0), &["plateau", "threshold", "-1"]);
    Ok(())
}
