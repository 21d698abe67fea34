//! Adagrad (Duchi, Hazan and Singer, 2011).

use autograd::Module;
use tensor_core::cuda::{self, Program};
use tensor_core::{Float, Result};

use super::descent::Descent;
use super::first_order::first_order;
use super::optimizer::ensure_amount;
use super::rule::{Job, Rule, Settings, texts, with_decay};

cuda::program! {
    static ADAGRAD: cuda::FLOATS = texts(include_str!("adagrad.cu"));
}

/// p ← p − rate·g/(√v + ε), where v is the sum of all squared gradients so far.
#[derive(Debug)]
#[must_use]
pub struct Adagrad {
    rule: AdagradRule,
    descent: Descent,
}

first_order!(Adagrad, "adagrad");

impl Adagrad {
    /// Trains the params of `module`, which may be a tuple of modules.
    pub fn new(module: impl Module, rate: f64) -> Self {
        let rule = AdagradRule { rate_decay: 0.0, initial_sum: 0.0, epsilon: 1e-10 };
        Self { descent: Descent::new(&module, &rule, rate), rule }
    }

    /// Divides the rate by 1 + `rate_decay` times the number of earlier steps.
    pub fn rate_decay(mut self, rate_decay: f64) -> Self {
        self.rule.rate_decay = rate_decay;
        self
    }

    /// Sets what v starts from. The default is 0.
    pub fn initial_sum(mut self, initial_sum: f64) -> Self {
        self.rule.initial_sum = initial_sum;
        self
    }

    /// Sets ε. The default is 10⁻¹⁰.
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.rule.epsilon = epsilon;
        self
    }
}

#[derive(Debug)]
struct AdagradRule {
    rate_decay: f64,
    initial_sum: f64,
    epsilon: f64,
}

impl Rule for AdagradRule {
    type Coefficients = [f64; 3];

    fn moments(&self) -> &'static [&'static str] {
        &["sum_of_squares"]
    }

    fn initial_moment(&self) -> f64 {
        self.initial_sum
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("rate_decay", self.rate_decay), ("initial_sum", self.initial_sum), ("epsilon", self.epsilon)]
    }

    fn validate(&self) -> Result<()> {
        ensure_amount("rate decay", self.rate_decay)?;
        ensure_amount("initial sum", self.initial_sum)?;
        ensure_amount("epsilon", self.epsilon)
    }

    fn coefficients(&self, Settings { rate, weight_decay, step }: Settings) -> [f64; 3] {
        [rate / (1.0 + (step - 1) as f64 * self.rate_decay), weight_decay, self.epsilon]
    }

    fn program(&self) -> &'static Program {
        &ADAGRAD
    }

    #[inline(always)]
    fn update<T: Float>(&self, Job { settings, values, gradient, moments: [sums, _] }: Job<T>) {
        let [rate, decay, epsilon] = self.coefficients(settings).map(T::from_f64);
        for ((value, &gradient), sum) in values.iter_mut().zip(gradient).zip(sums) {
            let gradient = with_decay(gradient, decay, *value);
            *sum += gradient * gradient;
            *value -= rate * gradient / (sum.sqrt() + epsilon);
        }
    }
}
