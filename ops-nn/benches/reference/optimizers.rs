//! Optimisers and schedules.

use autograd::{Gradients, Param, Result, Tensor};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{Adagrad, Adam, AdamW, Optimizer, Sgd, schedule};

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    let number = |key| case.option::<f64>(key);
    let betas = || case.option::<(f64, f64)>("betas");
    match case.text("op").unwrap_or_default() {
        "sgd" => follow(case, |param, rate, decay| {
            let sgd = Sgd::new(param, rate).weight_decay(decay).nesterov(case.option("nesterov")?);
            Ok(sgd.momentum(number("momentum")?).dampening(number("dampening")?))
        }),
        "adam" => follow(case, |param, rate, decay| {
            Ok(Adam::new(param, rate).weight_decay(decay).betas(betas()?.0, betas()?.1).epsilon(number("eps")?))
        }),
        "adamw" => follow(case, |param, rate, decay| {
            Ok(AdamW::new(param, rate).weight_decay(decay).betas(betas()?.0, betas()?.1).epsilon(number("eps")?))
        }),
        "adagrad" => follow(case, |param, rate, decay| {
            let adagrad = Adagrad::new(param, rate).weight_decay(decay).epsilon(number("eps")?);
            Ok(adagrad.rate_decay(number("lr_decay")?).initial_sum(number("initial_accumulator_value")?))
        }),
        "multi_step_lr" => {
            rates(case, schedule::multi_step(number("lr")?, number("gamma")?, case.option::<Vec<usize>>("milestones")?))
        }
        "cosine_lr" => rates(case, schedule::cosine(number("lr")?, number("eta_min")?, case.option("T_max")?)?),
        _ => Ok(Verdict::Unknown),
    }
}

/// Feeds the stored gradients to the optimiser that `make` builds from a param, a rate and a weight decay.
fn follow<O: Optimizer>(case: &Case, make: impl Fn(&Param, f64, f64) -> Result<O>) -> Result<Verdict> {
    let (param, all_gradients) = (Param::new(case.input("param")?), case.input("grads")?);
    let (mut optimizer, mut after) = (make(&param, case.option("lr")?, case.option("weight_decay")?)?, Vec::new());
    for step in 0..all_gradients.length(0)? {
        let mut gradients = Gradients::new();
        gradients.insert(&param, all_gradients.select(0, step)?)?;
        optimizer.step(gradients)?;
        after.push(param.value());
    }
    case.expect("after", &Tensor::stack(&after, 0)?, Tolerance::Mixed(case.by_dtype(1e-10, 2e-5)))?;
    Ok(Verdict::Passed)
}

fn rates(case: &Case, schedule: impl Fn(usize) -> f64) -> Result<Verdict> {
    case.expect("rates", &Tensor::from_fn(case.stored("rates")?.shape(), schedule)?, Tolerance::Mixed(1e-10))?;
    Ok(Verdict::Passed)
}
