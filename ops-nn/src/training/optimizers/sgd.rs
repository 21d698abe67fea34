//! Stochastic gradient descent.

use autograd::Module;
use tensor_core::cuda::{self, Program};
use tensor_core::{Float, Result, ensure};

use super::descent::Descent;
use super::first_order::first_order;
use super::optimizer::ensure_amount;
use super::rule::{Job, Rule, Settings, texts, with_decay};

cuda::program! {
    static SGD: cuda::FLOATS = texts(include_str!("sgd.cu"));
}

/// p ← p − rate·g, where g includes the weight decay.
///
/// With a momentum μ, a velocity b takes the place of g. It is g at first, and then b ← μb + (1 − dampening)g.
#[derive(Debug)]
#[must_use]
pub struct Sgd {
    rule: SgdRule,
    descent: Descent,
}

first_order!(Sgd, "sgd");

impl Sgd {
    /// Trains the params of `module`, which may be a tuple of modules, without momentum or weight decay.
    pub fn new(module: impl Module, rate: f64) -> Self {
        let rule = SgdRule::default();
        Self { descent: Descent::new(&module, &rule, rate), rule }
    }

    /// Sets the momentum.
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = momentum;
        let roster = &self.descent.roster;
        if roster.members.values().all(|member| member.steps == 0) {
            roster.forecast.set_missing_moments(self.rule.moments().len());
        }
        self
    }

    /// Sets the dampening.
    pub fn dampening(mut self, dampening: f64) -> Self {
        self.rule.dampening = dampening;
        self
    }

    /// Sets whether to step along g + μb, as Nesterov's method does. That needs a momentum and no dampening.
    pub fn nesterov(mut self, is_nesterov: bool) -> Self {
        self.rule.is_nesterov = is_nesterov;
        self
    }
}

#[derive(Debug, Default)]
struct SgdRule {
    momentum: f64,
    dampening: f64,
    is_nesterov: bool,
}

impl Rule for SgdRule {
    type Coefficients = [f64; 5];

    fn moments(&self) -> &'static [&'static str] {
        if self.momentum == 0.0 { &[] } else { &["velocity"] }
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("momentum", self.momentum), ("dampening", self.dampening), ("nesterov", self.is_nesterov.into())]
    }

    fn validate(&self) -> Result<()> {
        let Self { momentum, dampening, is_nesterov } = *self;
        ensure_amount("momentum", momentum)?;
        ensure_amount("dampening", dampening)?;
        ensure!(
            !is_nesterov || (momentum > 0.0 && dampening == 0.0),
            Argument,
            "Nesterov's method needs a momentum and no dampening, got {momentum} and {dampening}"
        );
        Ok(())
    }

    fn coefficients(&self, Settings { rate, weight_decay, step }: Settings) -> [f64; 5] {
        let intake = if step == 1 { 1.0 } else { 1.0 - self.dampening };
        [rate, weight_decay, self.momentum, intake, self.is_nesterov.into()]
    }

    fn program(&self) -> &'static Program {
        &SGD
    }

    #[inline(always)]
    fn update<T: Float>(&self, Job { settings, values, gradient, moments: [velocities, _] }: Job<T>) {
        let [rate, decay, momentum, intake, _] = self.coefficients(settings).map(T::from_f64);
        let is_nesterov = self.is_nesterov;
        if velocities.is_empty() {
            for (value, &gradient) in values.iter_mut().zip(gradient) {
                *value -= rate * with_decay(gradient, decay, *value);
            }
        }
        for ((value, &gradient), velocity) in values.iter_mut().zip(gradient).zip(velocities) {
            let gradient = with_decay(gradient, decay, *value);
            *velocity = momentum * *velocity + intake * gradient;
            *value -= rate * if is_nesterov { gradient + momentum * *velocity } else { *velocity };
        }
    }
}
